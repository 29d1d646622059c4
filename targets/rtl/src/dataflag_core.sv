// One end of a dataflag link: messages on AXI4-Stream, and the wire format on AXI4. See docs/fpga.md.
module dataflag_core #(
    parameter logic [63:0] PROTOCOL = "line",  // "ll", "line", "ll128", "tff", "sentinel", "checksum" or "signal"
    parameter int DATA_WIDTH = 64,             // of all four ports: 32, 64, 128, 256 or 512
    parameter int SLOTS = 4,                   // messages in flight each way
    parameter int SLOT_SIZE = 1536,            // the longest message, in bytes
    parameter int EPOCH_BITS = 32,
    parameter logic [31:0] START_EPOCH = 1,
    parameter logic [7:0] SIDE = "b",
    // What the path to the peer's inbox, and the path to this one, are documented to guarantee:
    // "ordered", "fenced" or "none", and the bytes that are written atomically. AXI alone gives "fenced".
    parameter logic [63:0] OUT_ORDER = "fenced",
    parameter int OUT_ATOMIC = 4,
    parameter logic [63:0] IN_ORDER = "ordered",
    parameter int IN_ATOMIC = 4,
    parameter logic [63:0] PEER_ADDRESS = ~64'd0,  // of the peer's inbox; all ones if the host offers it at run time
    parameter int ADDR_WIDTH = 64,             // of the master: 32 to 64
    parameter int ID_WIDTH = 4                 // of the slave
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

    // Messages to send. Only a last beat may be partial. `tuser` with `tlast` drops the frame.
    input  logic [  DATA_WIDTH-1:0] s_axis_tdata,
    input  logic [DATA_WIDTH/8-1:0] s_axis_tkeep,
    input  logic                    s_axis_tlast,
    input  logic                    s_axis_tuser,
    input  logic                    s_axis_tvalid,
    output logic                    s_axis_tready,

    // Messages received. `tuser` with `tlast` says that the session ended before the message did.
    output logic [  DATA_WIDTH-1:0] m_axis_tdata,
    output logic [DATA_WIDTH/8-1:0] m_axis_tkeep,
    output logic                    m_axis_tlast,
    output logic                    m_axis_tuser,
    output logic                    m_axis_tvalid,
    input  logic                    m_axis_tready,

    output logic       up,           // a session runs. Without one, frames are dropped
    output logic       dropped,      // for one cycle: a frame was refused
    input  logic       close,        // ends this direction's stream after the frames that have begun
    output logic       peer_closed,  // the peer's stream has ended, and all of it has been handed on
    input  logic       abort,        // ends the session
    input  logic [7:0] abort_code,

    // High once writes to the peer have been answered, until `irq_ack`.
    output logic irq_request,
    input  logic irq_ack
);
  localparam int BYTES = DATA_WIDTH / 8;
  localparam int OFFSET_WIDTH = dataflag_layout::offset_width(PROTOCOL, SLOTS, SLOT_SIZE);

  function automatic logic [7:0] terms_byte(input logic [63:0] order, input int atomic);
    terms_byte = 8'((order == dataflag_layout::ORDERED ? dataflag_wire::TERMS_ORDER_ORDERED
                   : order == dataflag_layout::FENCED ? dataflag_wire::TERMS_ORDER_FENCED
                   : dataflag_wire::TERMS_ORDER_NONE) << dataflag_wire::TERMS_ORDER_SHIFT | $clog2(atomic) - 2);
  endfunction

  // The decoder of `sentinel` needs a unit to fit a beat, so it claims no more than that.
  localparam int CLAIMED_IN_ATOMIC = PROTOCOL == dataflag_layout::SENTINEL && IN_ATOMIC > BYTES ? BYTES : IN_ATOMIC;

  dataflag_parameters #(
      .PROTOCOL(PROTOCOL), .DATA_WIDTH(DATA_WIDTH), .SLOTS(SLOTS), .SLOT_SIZE(SLOT_SIZE), .EPOCH_BITS(EPOCH_BITS),
      .START_EPOCH(START_EPOCH), .SIDE(SIDE), .OUT_ORDER(OUT_ORDER), .OUT_ATOMIC(OUT_ATOMIC), .IN_ORDER(IN_ORDER),
      .IN_ATOMIC(IN_ATOMIC), .PEER_ADDRESS(PEER_ADDRESS), .ADDR_WIDTH(ADDR_WIDTH)
  ) checks ();

  logic serving, word_store, word_load, word_valid, fill_valid, fill_ready, read_ready, read_clean, write_from_bus;
  logic scrub, scrubbed, receiving, corrupt, receiver_waits, receiver_empty;
  logic sending, accepting, sender_waits, sender_empty, fenced, run_valid, run_done;
  logic holding, beat_room, beat_valid, idle;
  logic [OFFSET_WIDTH-1:0] word_offset, fill_offset, read_offset, write_offset, run_first, run_last, beat_offset, beat_until;
  logic [DATA_WIDTH-1:0] read_data, write_data, beat_data;
  logic [BYTES-1:0] write_strobe;
  logic [31:0] accumulator, word_loaded, fill_word, session;
  logic [15:0] consumed, sent;
  logic [7:0] inbound, outbound;
  logic [ADDR_WIDTH-1:0] peer_address;

  dataflag_inbox #(.DATA_WIDTH(DATA_WIDTH), .ID_WIDTH(ID_WIDTH), .OFFSET_WIDTH(OFFSET_WIDTH)) inbox (
      .s_axi_awaddr(s_axi_awaddr[OFFSET_WIDTH-1:0]), .s_axi_araddr(s_axi_araddr[OFFSET_WIDTH-1:0]),
      .word_stored(accumulator), .*
  );

  dataflag_receiver #(
      .PROTOCOL(PROTOCOL), .DATA_WIDTH(DATA_WIDTH), .SLOTS(SLOTS), .SLOT_SIZE(SLOT_SIZE), .EPOCH_BITS(EPOCH_BITS),
      .START_EPOCH(START_EPOCH)
  ) receiver (.guarantees(inbound), .waiting(receiver_waits), .empty(receiver_empty), .*);

  dataflag_sender #(
      .PROTOCOL(PROTOCOL), .DATA_WIDTH(DATA_WIDTH), .SLOTS(SLOTS), .SLOT_SIZE(SLOT_SIZE), .EPOCH_BITS(EPOCH_BITS),
      .START_EPOCH(START_EPOCH)
  ) sender (
      .restart(scrub), .guarantees(outbound), .waiting(sender_waits), .empty(sender_empty), .run_word(accumulator), .*
  );

  dataflag_outbox #(.DATA_WIDTH(DATA_WIDTH), .ADDR_WIDTH(ADDR_WIDTH), .OFFSET_WIDTH(OFFSET_WIDTH)) outbox (.*);

  dataflag_control #(
      .PROTOCOL(PROTOCOL), .SLOTS(SLOTS), .SLOT_SIZE(SLOT_SIZE), .EPOCH_BITS(EPOCH_BITS), .START_EPOCH(START_EPOCH),
      .SIDE(SIDE), .OWN_OUTBOUND(terms_byte(OUT_ORDER, OUT_ATOMIC)), .OWN_INBOUND(terms_byte(IN_ORDER, CLAIMED_IN_ATOMIC)),
      .ADDR_WIDTH(ADDR_WIDTH), .PEER_ADDRESS(PEER_ADDRESS)
  ) controller (.answered(m_axi_bvalid), .failed(m_axi_bvalid && m_axi_bresp[1]), .*);

  // Full-width INCR bursts to device memory that is not bufferable, unprivileged and not secure.
  assign m_axi_awid = 0;
  assign m_axi_awsize = 3'($clog2(BYTES));
  assign m_axi_awburst = 2'b01;
  assign m_axi_awlock = 0;
  assign m_axi_awcache = 4'b0000;
  assign m_axi_awprot = 3'b010;
  assign m_axi_bready = 1;

  logic unused;
  assign unused = ^{s_axi_awaddr[31:OFFSET_WIDTH], s_axi_araddr[31:OFFSET_WIDTH], m_axi_bid, m_axi_bresp[0]};
endmodule
