// Turns AXI4-Stream frames into the writes that put each in a slot, as runs for `dataflag_outbox`.
//
// It writes the body at a beat a cycle, and then whatever the protocol has in a head. The protocol's
// format module makes the bytes. A number after a name is the cycles since the read of the frame.
module dataflag_encoder #(
    parameter logic [63:0] PROTOCOL = "line",
    parameter int DATA_WIDTH = 64,
    parameter int SLOTS = 4,
    parameter int SLOT_SIZE = 1536,
    localparam int BYTES = DATA_WIDTH / 8,
    localparam int OFFSET_WIDTH = dataflag_layout::offset_width(PROTOCOL, SLOTS, SLOT_SIZE)
) (
    input logic clk,
    input logic rst,

    // As for `dataflag_frame_buffer`. Do not flush between `start` and `done`.
    input  logic                  accepting,
    input  logic                  flush,
    output logic                  dropped,
    output logic                  empty,
    input  logic [DATA_WIDTH-1:0] s_axis_tdata,
    input  logic [     BYTES-1:0] s_axis_tkeep,
    input  logic                  s_axis_tlast,
    input  logic                  s_axis_tuser,
    input  logic                  s_axis_tvalid,
    output logic                  s_axis_tready,

    // The slot. It must not change between `start` and `done`.
    output logic                    frame_valid,
    input  logic                    start,        // for one cycle, while `frame_valid`
    input  logic [OFFSET_WIDTH-1:0] body,
    input  logic [OFFSET_WIDTH-1:0] head,
    input  logic [            31:0] epoch,
    input  logic [             7:0] guarantees,   // of the direction, as in a terms word
    output logic                    done,         // for one cycle, with the last beat or after it

    // The ports of `dataflag_outbox`.
    input  logic                    beat_room,
    output logic                    beat_valid,
    output logic [OFFSET_WIDTH-1:0] beat_offset,
    output logic [OFFSET_WIDTH-1:0] beat_until,
    output logic [  DATA_WIDTH-1:0] beat_data,
    input  logic                    idle
);
  localparam logic IS_FLAGGED = dataflag_layout::block_size(PROTOCOL) != 0;
  localparam logic IS_SIGNAL = PROTOCOL == dataflag_layout::SIGNAL;
  localparam int LENGTH_WIDTH = $clog2(SLOT_SIZE + 128);
  localparam int GRANULE = dataflag_layout::granule(PROTOCOL, BYTES);
  localparam int HEAD_WIDTH = IS_FLAGGED ? DATA_WIDTH : 8 * dataflag_layout::head_stride(PROTOCOL, SLOT_SIZE);
  localparam int EPOCH_AT = dataflag_wire::SLOT_SIGNAL_EPOCH;
  localparam logic [OFFSET_WIDTH-1:0] BEATS = ~(OFFSET_WIDTH'(BYTES - 1));
  // In `ll`, the length takes the place of a word before the frame.
  localparam int PREFIX = PROTOCOL == dataflag_layout::LL ? 4 : 0;

  localparam logic [2:0] IDLE = 0, PLAN = 1, BODY = 2, DRAIN = 3, PROBE = 4, HEAD = 5, FENCE = 6, DONE = 7;
  logic [2:0] state;

  logic mark, frame_marked;
  logic [LENGTH_WIDTH-1:0] frame_length;
  logic [LENGTH_WIDTH:0] read_position;
  logic [DATA_WIDTH-1:0] read_data;

  dataflag_frame_buffer #(.DATA_WIDTH(DATA_WIDTH), .SLOT_SIZE(SLOT_SIZE), .GRANULE(GRANULE)) frames (
      .frame_done(done), .*
  );

  logic scanning;                      // this pass over the body only chooses masks
  logic ordered, fenced, valid1, valid2;
  logic [OFFSET_WIDTH-1:0] position;   // in the body or the head
  logic [OFFSET_WIDTH-1:0] position1, position2;
  logic [LENGTH_WIDTH+1:0] left1;      // the frame's bytes from the beat on; negative past its end
  logic [6:0] size;                    // the payload that the beat at `position` holds
  logic [BYTES-1:0] keep2;
  logic [DATA_WIDTH-1:0] payload2;     // the frame's bytes, and zeros after them

  // From the format module.
  logic ready, busy;                   // it can start a body; it is still working on the head
  logic rescan2;                       // this beat's block needs another mask
  logic [OFFSET_WIDTH-1:0] body_last;  // the last word of the body and of the head, two cycles after `frame_length`
  logic [OFFSET_WIDTH-1:0] head_last;
  logic [DATA_WIDTH-1:0] wire2;
  logic [HEAD_WIDTH-1:0] head_data;
  logic probe_apart;                   // the last block's probed word lies past `body_last`, and holds `probe`
  logic [31:0] probe;

  if (IS_FLAGGED) begin : g_flagged
    dataflag_flagged_format #(
        .PROTOCOL(PROTOCOL), .DATA_WIDTH(DATA_WIDTH), .SLOT_SIZE(SLOT_SIZE), .OFFSET_WIDTH(OFFSET_WIDTH)
    ) format (.*);
    assign head_last = 0;
    assign head_data = 0;
  end else if (PROTOCOL == dataflag_layout::SENTINEL) begin : g_sentinel
    dataflag_sentinel_format #(.DATA_WIDTH(DATA_WIDTH), .SLOT_SIZE(SLOT_SIZE), .OFFSET_WIDTH(OFFSET_WIDTH)) format (.*);
  end else begin : g_raw
    assign wire2 = payload2;
    always_ff @(posedge clk) body_last <= (OFFSET_WIDTH'(frame_length) - 1) & ~(OFFSET_WIDTH'(3));
    if (IS_SIGNAL) begin : g_signal
      // Where only a fence gives order, the epoch is a run of its own after one.
      assign head_last = OFFSET_WIDTH'(ordered || fenced ? EPOCH_AT : dataflag_wire::SLOT_SIGNAL_LEN);
      assign head_data = HEAD_WIDTH'(epoch) << 8 * EPOCH_AT | HEAD_WIDTH'(frame_length) << 8 * dataflag_wire::SLOT_SIGNAL_LEN;
    end else begin : g_checksum
      dataflag_checksum_format #(.DATA_WIDTH(DATA_WIDTH), .SLOT_SIZE(SLOT_SIZE), .OFFSET_WIDTH(OFFSET_WIDTH)) format (.*);
    end
  end

  if (PROTOCOL != dataflag_layout::SENTINEL) begin : g_no_masks
    assign mark = 0;
    assign rescan2 = 0;
    assign probe_apart = 0;
    assign probe = 0;
  end
  if (PROTOCOL != dataflag_layout::CHECKSUM) begin : g_no_sums
    assign ready = 1;
    assign busy  = 0;
  end

  for (genvar i = 0; i < BYTES; i++) begin : g_byte
    assign payload2[8*i+:8] = keep2[i] ? read_data[8*i+:8] : 8'd0;
    always_ff @(posedge clk) keep2[i] <= !left1[LENGTH_WIDTH+1] && (left1[LENGTH_WIDTH:7] != 0 || left1[6:0] > 7'(i));
  end

  assign ordered = dataflag_layout::is_ordered(guarantees);
  assign size = dataflag_layout::beat_payload(PROTOCOL, BYTES, position[8:0]);
  assign done = state == DONE;

  always_ff @(posedge clk) begin
    valid1 <= state == BODY && beat_room;
    valid2 <= valid1;
    position1 <= position;
    position2 <= position1;
    left1 <= (LENGTH_WIDTH + 2)'(frame_length) - {PREFIX != 0 && &read_position[LENGTH_WIDTH:2], read_position};

    beat_valid <= valid2 && !scanning;
    beat_offset <= body + position2;
    beat_until <= body + body_last;
    beat_data <= wire2;

    case (state)
      IDLE: begin
        if (start) state <= PLAN;
        scanning <= frame_marked;
        fenced <= 0;
      end
      PLAN: begin
        if (ready) state <= IS_FLAGGED || frame_length != 0 ? BODY : DRAIN;
        position <= 0;
        read_position <= -((LENGTH_WIDTH + 1)'(PREFIX));
      end
      BODY:
      if (beat_room) begin
        if (position == (body_last & BEATS)) state <= DRAIN;
        position <= (position + OFFSET_WIDTH'(BYTES)) & BEATS;
        read_position <= (read_position + (LENGTH_WIDTH + 1)'(size)) & ~((LENGTH_WIDTH + 1)'(GRANULE - 1));
      end
      DRAIN: begin
        if (!valid1 && !(scanning && valid2) && !busy) begin
          state <= IS_FLAGGED ? DONE : scanning ? PLAN : probe_apart ? PROBE : HEAD;
          scanning <= 0;
        end
        if (!IS_FLAGGED) position <= OFFSET_WIDTH'(IS_SIGNAL ? dataflag_wire::SLOT_SIGNAL_VALUE : 0);
      end
      PROBE:
      if (beat_room && !IS_FLAGGED) begin
        state <= HEAD;
        beat_valid <= 1;
        beat_offset <= body + (body_last | OFFSET_WIDTH'(dataflag_layout::MASKED_BLOCK - 4));
        beat_until <= body + (body_last | OFFSET_WIDTH'(dataflag_layout::MASKED_BLOCK - 4));
        beat_data <= {(BYTES / 4) {probe}};
      end
      HEAD:
      if (beat_room && !IS_FLAGGED) begin
        if ((position & BEATS) == (head_last & BEATS)) state <= IS_SIGNAL && !ordered && !fenced ? FENCE : DONE;
        position <= (position + OFFSET_WIDTH'(BYTES)) & BEATS;
        beat_valid <= 1;
        beat_offset <= head + position;
        beat_until <= head + head_last;
        beat_data <= head_data[DATA_WIDTH*(32'(position)/BYTES%(1<<$clog2(HEAD_WIDTH/DATA_WIDTH)))+:DATA_WIDTH];
      end
      // The payload and the length must arrive before the epoch. Pairs with the peer's read barrier.
      FENCE:
      if (!beat_valid && idle && IS_SIGNAL) begin
        state <= HEAD;
        fenced <= 1;
        position <= OFFSET_WIDTH'(EPOCH_AT);
      end
      default: state <= IDLE;
    endcase

    if (rescan2) begin
      state <= BODY;
      position <= position2 & ~(OFFSET_WIDTH'(dataflag_layout::MASKED_BLOCK - 1));
      read_position <= (LENGTH_WIDTH + 1)'(position2) & ~((LENGTH_WIDTH + 1)'(dataflag_layout::MASKED_BLOCK - 1));
    end
    if (rescan2 || rst) begin
      valid1 <= 0;
      valid2 <= 0;
    end
    if (rst) begin
      state <= IDLE;
      beat_valid <= 0;
    end
  end

  // `sentinel` has no epochs.
  logic unused;
  assign unused = ^epoch;
endmodule
