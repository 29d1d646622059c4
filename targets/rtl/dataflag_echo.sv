// Returns each message, and closes after its peer has. Copy it to start a design of your own.
//
// The parameters are those of `dataflag_core`. It claims order in both directions, which the
// simulator's bridge gives. Keep that claim only if your hardware's documentation makes it too.
module dataflag_echo #(
    parameter logic [63:0] PROTOCOL = "line",
    parameter int DATA_WIDTH = 64,
    parameter int SLOTS = 4,
    parameter int SLOT_SIZE = 1536,
    parameter int EPOCH_BITS = 32,
    parameter logic [31:0] START_EPOCH = 1,
    parameter logic [7:0] SIDE = "b",
    parameter logic [63:0] OUT_ORDER = "ordered",
    parameter int OUT_ATOMIC = 4,
    parameter logic [63:0] IN_ORDER = "ordered",
    parameter int IN_ATOMIC = 4,
    parameter logic [63:0] PEER_ADDRESS = ~64'd0,
    parameter int ADDR_WIDTH = 64,
    parameter int ID_WIDTH = 4
) (
    input logic clk,
    input logic rst,  // synchronous, active high

    // The inbox. Address bits above its size, rounded up to a power of two, are ignored.
    input  logic [    ID_WIDTH-1:0] s_axi_awid,
    input  logic [            31:0] s_axi_awaddr,
    input  logic [             7:0] s_axi_awlen,
    input  logic [             2:0] s_axi_awsize,
    input  logic [             1:0] s_axi_awburst,
    input  logic                    s_axi_awvalid,
    output logic                    s_axi_awready,
    input  logic [  DATA_WIDTH-1:0] s_axi_wdata,
    input  logic [DATA_WIDTH/8-1:0] s_axi_wstrb,
    input  logic                    s_axi_wlast,
    input  logic                    s_axi_wvalid,
    output logic                    s_axi_wready,
    output logic [    ID_WIDTH-1:0] s_axi_bid,
    output logic [             1:0] s_axi_bresp,
    output logic                    s_axi_bvalid,
    input  logic                    s_axi_bready,
    input  logic [    ID_WIDTH-1:0] s_axi_arid,
    input  logic [            31:0] s_axi_araddr,
    input  logic [             7:0] s_axi_arlen,
    input  logic [             2:0] s_axi_arsize,
    input  logic [             1:0] s_axi_arburst,
    input  logic                    s_axi_arvalid,
    output logic                    s_axi_arready,
    output logic [    ID_WIDTH-1:0] s_axi_rid,
    output logic [  DATA_WIDTH-1:0] s_axi_rdata,
    output logic [             1:0] s_axi_rresp,
    output logic                    s_axi_rlast,
    output logic                    s_axi_rvalid,
    input  logic                    s_axi_rready,

    // Writes to the peer's inbox.
    output logic                    m_axi_awid,
    output logic [  ADDR_WIDTH-1:0] m_axi_awaddr,
    output logic [             7:0] m_axi_awlen,
    output logic [             2:0] m_axi_awsize,
    output logic [             1:0] m_axi_awburst,
    output logic                    m_axi_awlock,
    output logic [             3:0] m_axi_awcache,
    output logic [             2:0] m_axi_awprot,
    output logic                    m_axi_awvalid,
    input  logic                    m_axi_awready,
    output logic [  DATA_WIDTH-1:0] m_axi_wdata,
    output logic [DATA_WIDTH/8-1:0] m_axi_wstrb,
    output logic                    m_axi_wlast,
    output logic                    m_axi_wvalid,
    input  logic                    m_axi_wready,
    input  logic                    m_axi_bid,
    input  logic [             1:0] m_axi_bresp,
    input  logic                    m_axi_bvalid,
    output logic                    m_axi_bready,

    // High once writes to the peer have been answered, until `irq_ack`.
    output logic irq_request,
    input  logic irq_ack
);
  logic [DATA_WIDTH-1:0] tdata;
  logic [DATA_WIDTH/8-1:0] tkeep;
  logic tlast, tuser, tvalid, tready, peer_closed, unused_up, unused_dropped;

  dataflag_core #(
      .PROTOCOL(PROTOCOL), .DATA_WIDTH(DATA_WIDTH), .SLOTS(SLOTS), .SLOT_SIZE(SLOT_SIZE), .EPOCH_BITS(EPOCH_BITS),
      .START_EPOCH(START_EPOCH), .SIDE(SIDE), .OUT_ORDER(OUT_ORDER), .OUT_ATOMIC(OUT_ATOMIC), .IN_ORDER(IN_ORDER),
      .IN_ATOMIC(IN_ATOMIC), .PEER_ADDRESS(PEER_ADDRESS), .ADDR_WIDTH(ADDR_WIDTH), .ID_WIDTH(ID_WIDTH)
  ) core (
      .m_axis_tdata(tdata), .m_axis_tkeep(tkeep), .m_axis_tlast(tlast), .m_axis_tuser(tuser),
      .m_axis_tvalid(tvalid), .m_axis_tready(tready),
      .s_axis_tdata(tdata), .s_axis_tkeep(tkeep), .s_axis_tlast(tlast), .s_axis_tuser(tuser),
      .s_axis_tvalid(tvalid), .s_axis_tready(tready),
      .up(unused_up), .dropped(unused_dropped), .close(peer_closed), .abort(1'b0), .abort_code(8'd0),
      .*
  );
endmodule
