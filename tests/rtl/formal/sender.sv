// The sender's runs, for any frames and any runs that the sequencer asks for. credit.sv proves
// `available`, so here it is free, and outbox.sv follows the runs to the bus.
module sender #(
    parameter logic [127:0] ONLY = "",
    parameter logic [63:0] PROTOCOL = "line",
    localparam int SLOTS = 2, SLOT_SIZE = 100, BYTES = 64,
    localparam int WIDTH = dataflag_layout::offset_width(PROTOCOL, SLOTS, SLOT_SIZE)
) (
    input logic clk, restart, sending, accepting, run_valid, beat_room, idle, s_axis_tlast, s_axis_tuser, s_axis_tvalid,
    input logic [15:0] consumed,
    input logic [WIDTH-1:0] run_first, run_last,
    input logic [BYTES-1:0] s_axis_tkeep,
    input logic [8*BYTES-1:0] s_axis_tdata,
    input logic [7:0] any_guarantees
);
  localparam int RING = dataflag_wire::LINK_RING;
  localparam int BODY = dataflag_layout::body_stride(PROTOCOL, SLOT_SIZE);
  localparam int HEAD = dataflag_layout::head_stride(PROTOCOL, SLOT_SIZE);
  localparam int HEADS = dataflag_layout::heads(PROTOCOL, SLOTS, SLOT_SIZE);
  localparam int INBOX_SIZE = dataflag_layout::inbox_size(PROTOCOL, SLOTS, SLOT_SIZE);

  logic rst = 1, waiting, empty, dropped, fenced, run_done, s_axis_tready, beat_valid;
  logic [15:0] sent;
  logic [7:0] guarantees;
  logic [WIDTH-1:0] beat_offset, beat_until;
  logic [8*BYTES-1:0] beat_data;

  dataflag_sender #(.PROTOCOL(PROTOCOL), .DATA_WIDTH(8 * BYTES), .SLOTS(SLOTS), .SLOT_SIZE(SLOT_SIZE)) dut (
      .session(32'h4000_0000), .run_word(32'd0), .write_strobe(64'd0), .write_offset({WIDTH{1'b0}}), .write_data(512'd0), .*
  );

  // The slot of the last message for which credit was spent.
  logic paid = 0, slot, was_sending = 0, run_waited = 0, in_body, in_head;
  logic [2*WIDTH-1:0] run_before;

  assign in_body = slot ? beat_offset >= RING + BODY && beat_until < HEADS : beat_offset >= RING && beat_until < RING + BODY;
  assign in_head = slot ? beat_offset >= HEADS + HEAD && beat_until < HEADS + 2 * HEAD : beat_offset >= HEADS && beat_until < HEADS + HEAD;

  always @(posedge clk) begin
    rst <= 0;
    if (rst) guarantees <= any_guarantees;
    was_sending <= sending;
    run_waited <= run_valid && !run_done && !rst;
    run_before <= {run_first, run_last};
    if (sent[1]) begin
      slot <= !slot;
      paid <= sent[0];
    end
    if (rst || restart) begin
      slot <= 1;
      paid <= 0;
    end
  end

  always @* begin
    // The sequencer does one thing at a time, and restarts the sender only after a fence.
    if (run_waited) assume (run_valid && run_before == {run_first, run_last} && sending == was_sending);
    if (restart) assume (!sending && fenced);
    if (!rst && beat_valid) begin
      if (ONLY == "" || ONLY == "in_inbox") assert (beat_offset <= beat_until && beat_until < INBOX_SIZE);
      if (ONLY == "" || ONLY == "has_credit") assert (!sending || beat_until < RING || (paid && (in_body || in_head)));
    end
  end
endmodule
