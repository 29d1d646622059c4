// The receiving half: decodes one slot after another, restores each, and counts it as consumed.
module dataflag_receiver #(
    parameter logic [63:0] PROTOCOL = "line",
    parameter int DATA_WIDTH = 64,
    parameter int SLOTS = 4,
    parameter int SLOT_SIZE = 1536,
    parameter int EPOCH_BITS = 32,
    parameter logic [31:0] START_EPOCH = 1,
    localparam int BYTES = DATA_WIDTH / 8,
    localparam int OFFSET_WIDTH = dataflag_layout::offset_width(PROTOCOL, SLOTS, SLOT_SIZE)
) (
    input logic clk,
    input logic rst,  // also clears the whole RAM, and ends with `scrubbed`

    input  logic        scrub,       // between sessions: scrubs every slot. Hold it until `scrubbed`
    output logic        scrubbed,
    input  logic        receiving,
    input  logic [ 7:0] guarantees,  // of the direction, as in a terms word
    output logic [15:0] consumed,
    output logic        corrupt,
    output logic        waiting,
    output logic        empty,

    // The ports of `dataflag_inbox`.
    output logic                    fill_valid,
    input  logic                    fill_ready,
    output logic [OFFSET_WIDTH-1:0] fill_offset,
    output logic [            31:0] fill_word,
    input  logic [       BYTES-1:0] write_strobe,
    input  logic [OFFSET_WIDTH-1:0] write_offset,
    input  logic [  DATA_WIDTH-1:0] write_data,
    input  logic                    read_ready,
    output logic [OFFSET_WIDTH-1:0] read_offset,
    input  logic [  DATA_WIDTH-1:0] read_data,
    input  logic                    read_clean,

    output logic [DATA_WIDTH-1:0] m_axis_tdata,
    output logic [     BYTES-1:0] m_axis_tkeep,
    output logic                  m_axis_tlast,
    output logic                  m_axis_tuser,
    output logic                  m_axis_tvalid,
    input  logic                  m_axis_tready
);
  localparam logic IS_SENTINEL = PROTOCOL == dataflag_layout::SENTINEL;
  localparam int RING = dataflag_wire::LINK_RING;
  localparam int BODY_STRIDE = dataflag_layout::body_stride(PROTOCOL, SLOT_SIZE);
  localparam int HEAD_SIZE = dataflag_layout::align(dataflag_layout::head_size(PROTOCOL, SLOT_SIZE), BYTES);
  localparam logic [OFFSET_WIDTH-1:0] BEATS = ~(OFFSET_WIDTH'(BYTES - 1));

  localparam logic [2:0] IDLE = 0, READ = 1, FILL_BODY = 2, FILL_HEAD = 3, CONSUME = 4, FILL_ALL = 5, SCRUBBED = 6;
  logic [2:0] state;

  logic open, done, wraps, filled;
  logic [OFFSET_WIDTH-1:0] body, head, beat, fill_last, skip;
  logic [31:0] epoch;

  dataflag_cursor #(
      .PROTOCOL(PROTOCOL), .SLOTS(SLOTS), .SLOT_SIZE(SLOT_SIZE), .EPOCH_BITS(EPOCH_BITS), .START_EPOCH(START_EPOCH)
  ) cursor (.restart(scrubbed), .advance(state == CONSUME), .*);

  dataflag_decoder #(.PROTOCOL(PROTOCOL), .DATA_WIDTH(DATA_WIDTH), .SLOTS(SLOTS), .SLOT_SIZE(SLOT_SIZE)) decoder (.*);

  assign scrubbed = state == SCRUBBED;
  assign filled = fill_ready && fill_offset == fill_last;
  assign fill_word = IS_SENTINEL && 32'(fill_offset) >= RING ? dataflag_wire::SLOT_SENTINEL : 32'd0;
  // Where the direction is ordered, only the last beat of each block of `sentinel` is probed.
  assign skip = IS_SENTINEL && dataflag_layout::is_ordered(guarantees)
      ? OFFSET_WIDTH'(dataflag_layout::MASKED_BLOCK - BYTES) : '0;

  always_ff @(posedge clk) begin
    if (fill_valid && fill_ready)
      fill_offset <= (fill_offset + OFFSET_WIDTH'(BYTES)) & BEATS | (state == FILL_BODY ? skip : '0);

    case (state)
      IDLE:
      if (scrub) begin
        state <= FILL_ALL;
        fill_valid <= 1;
        fill_offset <= OFFSET_WIDTH'(RING);
        fill_last <= OFFSET_WIDTH'(dataflag_layout::ring_end(PROTOCOL, SLOTS, SLOT_SIZE) - BYTES);
      end else if (receiving) begin
        state <= READ;
        open  <= 1;
      end
      READ:
      if (done && (IS_SENTINEL || wraps)) begin
        // `sentinel` restores what the message covered. The others scrub their flags, or else their head.
        open <= 0;
        fill_valid <= 1;
        if (IS_SENTINEL || HEAD_SIZE == 0) begin
          state <= FILL_BODY;
          fill_offset <= body | skip;
          fill_last <= IS_SENTINEL ? beat | skip : body + OFFSET_WIDTH'(BODY_STRIDE - BYTES);
        end else begin
          state <= FILL_HEAD;
          fill_offset <= head;
          fill_last <= head + OFFSET_WIDTH'(HEAD_SIZE - BYTES);
        end
      end else if (done || !receiving) begin
        state <= done ? CONSUME : IDLE;
        open  <= 0;
      end
      FILL_BODY, FILL_HEAD:
      if (filled && IS_SENTINEL && state == FILL_BODY) begin
        state <= FILL_HEAD;
        fill_offset <= head;
        fill_last <= head + OFFSET_WIDTH'(HEAD_SIZE - BYTES);
      end else if (filled) begin
        state <= CONSUME;
        fill_valid <= 0;
      end
      CONSUME: begin
        state <= IDLE;
        consumed <= consumed + 1;
      end
      FILL_ALL:
      if (filled) begin
        state <= SCRUBBED;
        fill_valid <= 0;
      end
      default: begin
        if (!scrub) state <= IDLE;
        consumed <= 0;
      end
    endcase

    if (rst) begin
      state <= FILL_ALL;
      open <= 0;
      fill_valid <= 1;
      fill_offset <= 0;
      fill_last <= BEATS;
    end
  end
endmodule
