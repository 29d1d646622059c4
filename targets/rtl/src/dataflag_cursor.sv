// The slot and the epoch of the next message. Leave a cycle between one change and the next.
module dataflag_cursor #(
    parameter logic [63:0] PROTOCOL = "line",
    parameter int SLOTS = 4,
    parameter int SLOT_SIZE = 1536,
    parameter int EPOCH_BITS = 32,
    parameter logic [31:0] START_EPOCH = 1,
    localparam int OFFSET_WIDTH = dataflag_layout::offset_width(PROTOCOL, SLOTS, SLOT_SIZE)
) (
    input  logic                    clk,
    input  logic                    restart,
    input  logic                    advance,
    output logic [OFFSET_WIDTH-1:0] body,
    output logic [OFFSET_WIDTH-1:0] head,
    output logic [            31:0] epoch,
    output logic                    wraps     // this slot's next message is in the next cycle of epochs; a cycle late
);
  localparam int BODY_STRIDE = dataflag_layout::body_stride(PROTOCOL, SLOT_SIZE);
  localparam int HEAD_STRIDE = dataflag_layout::head_stride(PROTOCOL, SLOT_SIZE);
  localparam int HEADS = dataflag_layout::heads(PROTOCOL, SLOTS, SLOT_SIZE);
  localparam logic [31:0] EPOCH_MASK = ~32'd0 >> (32 - EPOCH_BITS);
  localparam logic [31:0] LAST_EPOCH = EPOCH_MASK - 1;
  localparam logic [OFFSET_WIDTH-1:0] LINES = ~(OFFSET_WIDTH'(dataflag_layout::CACHE_LINE - 1));

  logic last_slot, last_epoch;

  always_ff @(posedge clk) begin
    last_slot <= body == OFFSET_WIDTH'(HEADS - BODY_STRIDE);
    last_epoch <= epoch == LAST_EPOCH;
    wraps <= epoch > LAST_EPOCH - SLOTS;
    if (restart || (advance && last_slot)) begin
      body <= OFFSET_WIDTH'(dataflag_wire::LINK_RING);
      head <= OFFSET_WIDTH'(HEADS);
    end else if (advance) begin
      body <= (body + OFFSET_WIDTH'(BODY_STRIDE)) & LINES;
      head <= (head + OFFSET_WIDTH'(HEAD_STRIDE)) & LINES;
    end
    if (restart || (advance && last_epoch)) epoch <= restart ? START_EPOCH : 1;
    else if (advance) epoch <= (epoch + 1) & EPOCH_MASK;
  end
endmodule
