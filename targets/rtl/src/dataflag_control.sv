// The sequencer with its program, and the registers through which it steers the core.
module dataflag_control #(
    parameter logic [63:0] PROTOCOL = "line",
    parameter int SLOTS = 4,
    parameter int SLOT_SIZE = 1536,
    parameter int EPOCH_BITS = 32,
    parameter logic [31:0] START_EPOCH = 1,
    parameter logic [7:0] SIDE = "b",
    parameter logic [7:0] OWN_OUTBOUND = 8'h20,  // guarantees, as in a terms word
    parameter logic [7:0] OWN_INBOUND = 8'h20,
    parameter int ADDR_WIDTH = 64,
    parameter logic [63:0] PEER_ADDRESS = ~64'd0,
    localparam int OFFSET_WIDTH = dataflag_layout::offset_width(PROTOCOL, SLOTS, SLOT_SIZE)
) (
    input logic clk,
    input logic rst,

    // The user's ports; see `dataflag_core`.
    output logic       up,
    input  logic       close,
    output logic       peer_closed,
    input  logic       abort,
    input  logic [7:0] abort_code,
    output logic       irq_request,
    input  logic       irq_ack,

    // The inbox.
    output logic                    serving,
    output logic                    word_store,
    output logic                    word_load,
    output logic [OFFSET_WIDTH-1:0] word_offset,
    output logic [            31:0] accumulator,
    input  logic                    word_valid,
    input  logic [            31:0] word_loaded,
    input  logic                    write_from_bus,
    input  logic [OFFSET_WIDTH-1:0] write_offset,

    // The receiver.
    output logic        scrub,
    input  logic        scrubbed,
    output logic        receiving,
    output logic [ 7:0] inbound,
    input  logic [15:0] consumed,
    input  logic        corrupt,
    input  logic        receiver_waits,
    input  logic        receiver_empty,

    // The sender.
    output logic                    sending,
    output logic                    accepting,
    output logic [            31:0] session,
    output logic [             7:0] outbound,
    input  logic [            15:0] sent,
    input  logic                    sender_waits,
    input  logic                    sender_empty,
    input  logic                    fenced,
    output logic                    run_valid,
    output logic [OFFSET_WIDTH-1:0] run_first,
    output logic [OFFSET_WIDTH-1:0] run_last,
    input  logic                    run_done,

    // The outbox.
    output logic                  holding,
    output logic [ADDR_WIDTH-1:0] peer_address,
    input  logic                  answered,  // a write has its response
    input  logic                  failed     // and that is an error
);
  function automatic logic [31:0] fold(input logic [31:0] hash, input logic [31:0] word);
    logic [31:0] product;
    product = (hash ^ word) * dataflag_wire::HEADER_FOLD_FACTOR;
    fold = product ^ (product >> 15);
  endfunction

  localparam int BLOCK = dataflag_layout::block_size(PROTOCOL);
  localparam int INBOX_SIZE = dataflag_layout::inbox_size(PROTOCOL, SLOTS, SLOT_SIZE);

  localparam logic [31:0] IDENTITY = dataflag_wire::HEADER_FORMAT_VERSION
      | dataflag_wire::HEADER_KIND_LINK << dataflag_wire::HEADER_KIND_SHIFT
      | 32'(SIDE == "b") << dataflag_wire::HEADER_OWNER_SHIFT;
  localparam logic [31:0] PROTOCOL_WORD =
        PROTOCOL == dataflag_layout::CHECKSUM ? dataflag_wire::SLOT_PROTOCOL_CHECKSUM
      : PROTOCOL == dataflag_layout::SENTINEL ? dataflag_wire::SLOT_PROTOCOL_SENTINEL
      : PROTOCOL == dataflag_layout::SIGNAL ? dataflag_wire::SLOT_PROTOCOL_SIGNAL
      : dataflag_wire::SLOT_PROTOCOL_FLAGGED | BLOCK << dataflag_wire::SLOT_BLOCK_SIZE_SHIFT
          | dataflag_layout::flag_size(PROTOCOL) / 4 << dataflag_wire::SLOT_FLAG_WORDS_SHIFT;
  localparam logic [31:0] WIDTHS = dataflag_layout::CACHE_LINE | EPOCH_BITS << dataflag_wire::HEADER_EPOCH_BITS_SHIFT;
  localparam logic [31:0] PROTOCOL_BIT =
        PROTOCOL == dataflag_layout::LL ? dataflag_wire::REFUSAL_LL
      : PROTOCOL == dataflag_layout::LINE ? dataflag_wire::REFUSAL_LINE
      : PROTOCOL == dataflag_layout::LL128 ? dataflag_wire::REFUSAL_LL128
      : PROTOCOL == dataflag_layout::TFF ? dataflag_wire::REFUSAL_TFF
      : PROTOCOL == dataflag_layout::CHECKSUM ? dataflag_wire::REFUSAL_CHECKSUM
      : PROTOCOL == dataflag_layout::SENTINEL ? dataflag_wire::REFUSAL_SENTINEL : dataflag_wire::REFUSAL_SIGNAL;
  localparam logic [31:0] MARK = 1 << dataflag_wire::LINK_MARK_SHIFT;

  // The header's words from the features to the last reserved one.
  function automatic logic [31:0] digest(input logic [31:0] magic);
    int offset;
    digest = magic;
    for (offset = dataflag_wire::HEADER_FEATURES; offset < dataflag_wire::HEADER_CHECK; offset = offset + 4)
      digest = fold(digest, offset == dataflag_wire::HEADER_PROTOCOL ? PROTOCOL_WORD
                          : offset == dataflag_wire::HEADER_SLOTS ? SLOTS
                          : offset == dataflag_wire::HEADER_SLOT_SIZE ? SLOT_SIZE
                          : offset == dataflag_wire::HEADER_WIDTHS ? WIDTHS
                          : offset == dataflag_wire::HEADER_START_EPOCH ? START_EPOCH
                          : offset == dataflag_wire::HEADER_INBOX_SIZE ? INBOX_SIZE : 0);
  endfunction

  localparam logic [31:0] DIGEST = digest(dataflag_wire::HEADER_MAGIC_WORD);
  localparam logic [31:0] CHECK = fold(DIGEST, IDENTITY);

  logic [dataflag_isa::PC_WIDTH-1:0] pc;
  logic [dataflag_isa::INSTRUCTION_WIDTH-1:0] instruction;
  logic [15:0] value_low, port_loaded, status;
  logic port_store, raise, lower, awaited;

  dataflag_program #(
      .OWN_IDENTITY(IDENTITY),
      .OWN_PROTOCOL(PROTOCOL_WORD),
      .SLOTS(SLOTS),
      .SLOT_SIZE(SLOT_SIZE),
      .OWN_WIDTHS(WIDTHS),
      .START_EPOCH(START_EPOCH),
      .INBOX_SIZE(INBOX_SIZE),
      .OWN_CHECK(CHECK),
      .OWN_DIGEST(DIGEST),
      .OWN_TERMS(MARK | 32'(OWN_INBOUND) << dataflag_wire::TERMS_INBOUND_SHIFT | 32'(OWN_OUTBOUND)),
      .OWN_SPEAKS(MARK | PROTOCOL_BIT),
      .IS_SIDE_B(32'(SIDE == "b")),
      .RING_END(dataflag_layout::ring_end(PROTOCOL, SLOTS, SLOT_SIZE)),
      .LEAST_ORDER(PROTOCOL == dataflag_layout::SIGNAL ? dataflag_wire::TERMS_ORDER_FENCED : dataflag_wire::TERMS_ORDER_NONE),
      .LEAST_ATOMIC(BLOCK == 0 ? 0 : $clog2(BLOCK) - 2),
      .HAS_FIXED_ADDRESS(32'(PEER_ADDRESS != ~64'd0)),
      .FIXED_LOW(PEER_ADDRESS[31:0]),
      .FIXED_HIGH(PEER_ADDRESS[63:32]),
      .UNREACHABLE(~32'd0 << (ADDR_WIDTH - 32))
  ) program_rom (.*);

  dataflag_sequencer #(.OFFSET_WIDTH(OFFSET_WIDTH)) sequencer (.*);

  function automatic logic has(input logic [15:0] bits, input int mask);
    has = (32'(bits) & mask) != 0;
  endfunction

  logic [15:0] control;
  logic [9:0] timer;
  // The sequencer declines an address with bits above ADDR_WIDTH.
  /* verilator lint_off UNUSEDSIGNAL */
  logic [63:0] address;
  /* verilator lint_on UNUSEDSIGNAL */
  logic [7:0] code;
  logic tick, written, ticked, closing, aborting, write_failed, irq_owed;

  assign serving = has(control, dataflag_isa::SERVING);
  assign holding = has(control, dataflag_isa::HOLDING);
  assign scrub = has(control, dataflag_isa::SCRUB);
  assign receiving = has(control, dataflag_isa::RECEIVING);
  assign sending = has(control, dataflag_isa::SENDING);
  assign up = sending;
  assign accepting = sending && !closing;
  assign peer_closed = has(control, dataflag_isa::PEER_CLOSED) && receiver_empty;
  assign peer_address = ADDR_WIDTH'(address);
  assign tick = &timer;

  // The sequencer acts on status a few cycles after it has changed control, so this may lag by one.
  always_ff @(posedge clk)
    status <= rst ? '0 : 16'((written ? dataflag_isa::WRITTEN : 0)
        | (ticked ? dataflag_isa::TICKED : 0)
        | (fenced ? dataflag_isa::FENCED : 0)
        | (scrubbed ? dataflag_isa::SCRUBBED : 0)
        | (!receiver_empty ? dataflag_isa::DELIVERING : 0)
        | (receiver_waits ? dataflag_isa::RECEIVER_WAITS : 0)
        | (sender_waits ? dataflag_isa::SENDER_WAITS : 0)
        | (corrupt ? dataflag_isa::CORRUPT : 0)
        | (write_failed ? dataflag_isa::WRITE_FAILED : 0)
        | (closing && sender_empty && !has(control, dataflag_isa::CLOSED) ? dataflag_isa::CLOSE_DUE : 0)
        | (aborting ? dataflag_isa::ABORT_DUE : 0));

  assign port_loaded = value_low[1:0] == 2'(dataflag_isa::STATUS) ? status
                     : value_low[1:0] == 2'(dataflag_isa::SENT) ? sent
                     : value_low[1:0] == 2'(dataflag_isa::CONSUMED) ? consumed : 16'(code);

  always_ff @(posedge clk) begin
    if (raise) control <= control | value_low;
    if (lower) control <= control & ~value_low;
    if (port_store && has(value_low, dataflag_isa::SESSION)) session <= accumulator;
    if (port_store && has(value_low, dataflag_isa::PEER_LOW)) address[31:0] <= accumulator;
    if (port_store && has(value_low, dataflag_isa::PEER_HIGH)) address[63:32] <= accumulator;
    if (port_store && has(value_low, dataflag_isa::OUTBOUND)) outbound <= accumulator[7:0];
    if (port_store && has(value_low, dataflag_isa::INBOUND)) inbound <= accumulator[7:0];

    timer <= timer + 1;
    if (awaited && has(value_low, dataflag_isa::WRITTEN)) begin
      written <= 0;
      ticked  <= 0;
    end
    if (write_from_bus && 32'(write_offset) < dataflag_wire::LINK_CREDIT) written <= 1;
    if (tick) ticked <= 1;

    closing <= sending && (closing || close);
    aborting <= sending && (aborting || abort);
    write_failed <= sending && (write_failed || failed);
    if (abort && !aborting && sending) code <= abort_code;

    // An interrupt follows the writes that it announces. Under a steady stream, there is one each tick.
    if (irq_ack) irq_request <= 0;
    if (irq_owed && !irq_request && (fenced || tick)) begin
      irq_request <= 1;
      irq_owed <= 0;
    end
    if (answered) irq_owed <= 1;

    if (rst) begin
      control <= 0;
      outbound <= 0;
      inbound <= 0;
      timer <= 0;
      written <= 0;
      ticked <= 0;
      irq_owed <= 0;
      irq_request <= 0;
    end
  end
endmodule
