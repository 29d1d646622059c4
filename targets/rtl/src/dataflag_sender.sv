// Everything that is written to the peer: messages under credit, the receiver's credit, and the
// sequencer's words. They take turns by whole messages and runs.
module dataflag_sender #(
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
    input logic rst,

    input  logic        restart,     // between sessions: goes back to message 0
    input  logic        sending,     // while this is low, no message or credit starts, and frames are dropped
    input  logic        accepting,   // frames may start
    input  logic [31:0] session,
    input  logic [ 7:0] guarantees,  // of the direction, as in a terms word
    input  logic [15:0] consumed,
    output logic [15:0] sent,
    output logic        waiting,     // for credit
    output logic        empty,       // no frame is left to send
    output logic        dropped,
    output logic        fenced,      // all that it has begun is written and answered

    // A run of one word, from one offset to another. Hold it until `run_done`. A run that leaves the
    // inbox, or reaches the ring during a session, is not written.
    input  logic                    run_valid,
    input  logic [OFFSET_WIDTH-1:0] run_first,
    input  logic [OFFSET_WIDTH-1:0] run_last,
    input  logic [            31:0] run_word,
    output logic                    run_done,

    // The writes to this end's inbox, where its credit arrives.
    input logic [       BYTES-1:0] write_strobe,
    input logic [OFFSET_WIDTH-1:0] write_offset,
    input logic [  DATA_WIDTH-1:0] write_data,

    input  logic [DATA_WIDTH-1:0] s_axis_tdata,
    input  logic [     BYTES-1:0] s_axis_tkeep,
    input  logic                  s_axis_tlast,
    input  logic                  s_axis_tuser,
    input  logic                  s_axis_tvalid,
    output logic                  s_axis_tready,

    // The ports of `dataflag_outbox`.
    input  logic                    beat_room,
    output logic                    beat_valid,
    output logic [OFFSET_WIDTH-1:0] beat_offset,
    output logic [OFFSET_WIDTH-1:0] beat_until,
    output logic [  DATA_WIDTH-1:0] beat_data,
    input  logic                    idle
);
  localparam int INBOX_SIZE = dataflag_layout::inbox_size(PROTOCOL, SLOTS, SLOT_SIZE);
  localparam int CREDITED_WIDTH = $clog2(SLOTS + 1);
  localparam logic [OFFSET_WIDTH-1:0] BEATS = ~(OFFSET_WIDTH'(BYTES - 1));

  localparam logic [1:0] FREE = 0, MESSAGE = 1, CREDIT = 2, RUN = 3;
  logic [1:0] turn;

  logic frame_valid, available, start, done, wraps, message_valid, credit_due, run_due, run_allowed, rewind;
  logic [OFFSET_WIDTH-1:0] body, head, message_offset, message_until, word_offset, word_until;
  logic [DATA_WIDTH-1:0] message_data;
  logic [31:0] epoch, credit;
  logic [CREDITED_WIDTH-1:0] credited;  // the low bits of the count in `credit`

  assign rewind = rst || (restart && !sending && turn != MESSAGE);
  assign credit_due = sending && credited != CREDITED_WIDTH'(consumed);
  assign start = turn == FREE && sending && frame_valid && available && !run_due && !credit_due;
  assign waiting = frame_valid && !available && turn != MESSAGE;
  assign fenced = turn == FREE && idle;

  dataflag_cursor #(
      .PROTOCOL(PROTOCOL), .SLOTS(SLOTS), .SLOT_SIZE(SLOT_SIZE), .EPOCH_BITS(EPOCH_BITS), .START_EPOCH(START_EPOCH)
  ) cursor (.restart(rewind), .advance(done), .*);

  dataflag_credit #(.DATA_WIDTH(DATA_WIDTH), .OFFSET_WIDTH(OFFSET_WIDTH), .SLOTS(SLOTS)) peer_credit (
      .restart(rewind), .spend(start), .*
  );

  dataflag_encoder #(.PROTOCOL(PROTOCOL), .DATA_WIDTH(DATA_WIDTH), .SLOTS(SLOTS), .SLOT_SIZE(SLOT_SIZE)) encoder (
      .flush(!sending && turn != MESSAGE),
      .beat_valid(message_valid),
      .beat_offset(message_offset),
      .beat_until(message_until),
      .beat_data(message_data),
      .*
  );

  assign beat_valid = turn[1] ? beat_room : message_valid;
  assign beat_offset = turn[1] ? word_offset : message_offset;
  assign beat_until = turn[1] ? word_until : message_until;
  assign beat_data = !turn[1] ? message_data : {(BYTES / 4) {turn == CREDIT ? credit : run_word}};
  assign run_allowed = run_first <= run_last && (sending ? 32'(run_last) < dataflag_wire::LINK_RING : 32'(run_last) < INBOX_SIZE);

  always_ff @(posedge clk) begin
    run_done <= 0;
    run_due  <= run_valid && run_allowed && !run_done;
    if (run_valid && !run_allowed && !run_done) run_done <= 1;

    case (turn)
      FREE: begin
        word_offset <= run_due ? run_first : OFFSET_WIDTH'(dataflag_wire::LINK_CREDIT);
        word_until <= run_due ? run_last : OFFSET_WIDTH'(dataflag_wire::LINK_CREDIT);
        credit <= session + 32'(consumed);
        if (run_due) turn <= RUN;
        else if (credit_due) begin
          turn <= CREDIT;
          credited <= CREDITED_WIDTH'(consumed);
        end else if (start) turn <= MESSAGE;
      end
      MESSAGE: if (done) turn <= FREE;
      default:
      if (beat_room) begin
        word_offset <= (word_offset + OFFSET_WIDTH'(BYTES)) & BEATS;
        if ((word_offset & BEATS) == (word_until & BEATS)) begin
          turn <= FREE;
          if (turn == RUN) begin
            run_done <= 1;
            run_due  <= 0;
          end
        end
      end
    endcase

    if (rewind) credited <= 0;
    if (rst) begin
      turn <= FREE;
      run_due <= 0;
      run_done <= 0;
    end
  end

  // Only a receiver scrubs.
  logic unused;
  assign unused = wraps;
endmodule
