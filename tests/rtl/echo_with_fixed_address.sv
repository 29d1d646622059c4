// A user's own top module: other widths, no interrupt, and a peer whose address is built in.
module echo_with_fixed_address (
    input logic clk, rst,
    input  logic [3:0] s_axi_awid, s_axi_arid,
    input  logic [31:0] s_axi_awaddr, s_axi_araddr,
    input  logic [7:0] s_axi_awlen, s_axi_arlen,
    input  logic [2:0] s_axi_awsize, s_axi_arsize,
    input  logic [1:0] s_axi_awburst, s_axi_arburst, m_axi_bresp,
    input  logic s_axi_awvalid, s_axi_wlast, s_axi_wvalid, s_axi_bready, s_axi_arvalid, s_axi_rready, m_axi_awready,
        m_axi_wready, m_axi_bid, m_axi_bvalid,
    output logic s_axi_awready, s_axi_wready, s_axi_bvalid, s_axi_arready, s_axi_rlast, s_axi_rvalid, m_axi_awid,
        m_axi_awlock, m_axi_awvalid, m_axi_wlast, m_axi_wvalid, m_axi_bready,
    input  logic [127:0] s_axi_wdata,
    input  logic [15:0] s_axi_wstrb,
    output logic [3:0] s_axi_bid, s_axi_rid, m_axi_awcache,
    output logic [1:0] s_axi_bresp, s_axi_rresp, m_axi_awburst,
    output logic [127:0] s_axi_rdata, m_axi_wdata,
    output logic [31:0] m_axi_awaddr,
    output logic [7:0] m_axi_awlen,
    output logic [2:0] m_axi_awsize, m_axi_awprot,
    output logic [15:0] m_axi_wstrb
);
  logic [127:0] m_axis_tdata;
  logic [15:0] m_axis_tkeep;
  logic m_axis_tlast, m_axis_tuser, m_axis_tvalid, s_axis_tready, peer_closed, unused_up, unused_dropped, unused_irq;

  dataflag_core #(
      .DATA_WIDTH(128), .ADDR_WIDTH(32), .SLOTS(1), .SLOT_SIZE(64), .OUT_ORDER("ordered"), .PEER_ADDRESS(64'h8000_0000)
  ) core (
      .s_axis_tdata(m_axis_tdata), .s_axis_tkeep(m_axis_tkeep), .s_axis_tlast(m_axis_tlast), .s_axis_tuser(m_axis_tuser),
      .s_axis_tvalid(m_axis_tvalid), .m_axis_tready(s_axis_tready), .close(peer_closed), .abort(1'b0), .abort_code(8'd0),
      .up(unused_up), .dropped(unused_dropped), .irq_request(unused_irq), .irq_ack(1'b1), .*
  );
endmodule
