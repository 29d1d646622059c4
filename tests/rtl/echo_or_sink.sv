// An echo, unless a session's first message starts with "SINK". It then takes that session's messages
// as one stream, whose byte i is i mod 251 from there on, and aborts if a byte is wrong or missing.
module echo_or_sink #(
    parameter logic [63:0] PROTOCOL = "line",
    parameter int DATA_WIDTH = 64, SLOTS = 4, SLOT_SIZE = 1536, EPOCH_BITS = 32,
    parameter logic [31:0] START_EPOCH = 1
) (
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
    input  logic [DATA_WIDTH-1:0] s_axi_wdata,
    input  logic [DATA_WIDTH/8-1:0] s_axi_wstrb,
    output logic [3:0] s_axi_bid, s_axi_rid, m_axi_awcache,
    output logic [1:0] s_axi_bresp, s_axi_rresp, m_axi_awburst,
    output logic [DATA_WIDTH-1:0] s_axi_rdata, m_axi_wdata,
    output logic [31:0] m_axi_awaddr,
    output logic [7:0] m_axi_awlen,
    output logic [2:0] m_axi_awsize, m_axi_awprot,
    output logic [DATA_WIDTH/8-1:0] m_axi_wstrb
);
  localparam int STREAM_SIZE = 30000;

  logic [DATA_WIDTH-1:0] m_axis_tdata;
  logic [DATA_WIDTH/8-1:0] m_axis_tkeep;
  logic m_axis_tlast, m_axis_tuser, m_axis_tvalid, s_axis_tready, up, peer_closed, unused_dropped, unused_irq;
  logic chosen, was_sink, sink, wrong;
  int count;

  assign sink = chosen ? was_sink : &m_axis_tkeep[3:0] && m_axis_tdata[31:0] == "KNIS";

  always_ff @(posedge clk)
    if (!up) begin
      chosen <= 0;
      wrong  <= 0;
      count  <= 0;
    end else if (m_axis_tvalid && s_axis_tready) begin
      chosen <= 1;
      was_sink <= sink;
      count <= count + $countones(m_axis_tkeep);
      for (int i = 0; i < DATA_WIDTH / 8; i++)
        if (sink && m_axis_tkeep[i] && count + i >= 4 && m_axis_tdata[8*i+:8] != 8'((count + i) % 251)) wrong <= 1;
    end

  dataflag_core #(
      .PROTOCOL(PROTOCOL), .DATA_WIDTH(DATA_WIDTH), .SLOTS(SLOTS), .SLOT_SIZE(SLOT_SIZE), .EPOCH_BITS(EPOCH_BITS),
      .START_EPOCH(START_EPOCH), .OUT_ORDER("ordered"), .ADDR_WIDTH(32)
  ) core (
      .s_axis_tdata(m_axis_tdata), .s_axis_tkeep(m_axis_tkeep), .s_axis_tlast(m_axis_tlast), .s_axis_tuser(m_axis_tuser),
      .s_axis_tvalid(m_axis_tvalid && !sink), .m_axis_tready(s_axis_tready), .close(peer_closed),
      .abort(wrong || (peer_closed && chosen && sink && count != STREAM_SIZE)), .abort_code(8'd7),
      .dropped(unused_dropped), .irq_request(unused_irq), .irq_ack(1'b1), .*
  );
endmodule
