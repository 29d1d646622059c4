// The head of `checksum`, summed from the body as that is written. `dataflag_encoder` explains the ports.
module dataflag_checksum_format #(
    parameter  int DATA_WIDTH = 64,
    parameter  int SLOT_SIZE = 1536,
    parameter  int OFFSET_WIDTH = 13,
    localparam int BYTES = DATA_WIDTH / 8,
    localparam int LENGTH_WIDTH = $clog2(SLOT_SIZE + 128),
    localparam int HEAD_WIDTH = 8 * dataflag_layout::head_stride(dataflag_layout::CHECKSUM, SLOT_SIZE)
) (
    input  logic                    clk,
    input  logic                    rst,
    input  logic [            31:0] epoch,
    input  logic                    start,
    input  logic [LENGTH_WIDTH-1:0] frame_length,
    input  logic [OFFSET_WIDTH-1:0] body_last,
    input  logic                    valid2,
    input  logic [OFFSET_WIDTH-1:0] position2,
    input  logic [       BYTES-1:0] keep2,
    input  logic [  DATA_WIDTH-1:0] payload2,
    output logic                    ready,
    output logic                    busy,
    output logic [OFFSET_WIDTH-1:0] head_last,
    output logic [  HEAD_WIDTH-1:0] head_data
);
  localparam int BATCH = dataflag_wire::SLOT_CHECKSUM_BATCH;
  localparam int BATCHES = (SLOT_SIZE + BATCH - 1) / BATCH;
  localparam int SUMS = dataflag_wire::SLOT_CHECKSUM_SUMS;
  localparam int WORDS = BYTES / 4;

  logic length_due, is_length, sum_valid;
  logic [WORDS-1:0] words2;
  logic [63:0] sum;
  logic [BATCHES:0] next_sum;  // one-hot: the sum of no words, then each batch's
  logic [64*(BATCHES+1)-1:0] sums;

  for (genvar i = 0; i < WORDS; i++) begin : g_word
    assign words2[i] = keep2[4*i];
  end

  // The length goes in as the encoder starts on the body, before the first beat of that has been read.
  assign is_length = length_due && ready;

  dataflag_checksum #(.DATA_WIDTH(DATA_WIDTH)) checksum (
      .clk, .epoch, .ready, .busy, .is_length, .sum_valid, .sum,
      .clear(rst),
      .valid(is_length || valid2),
      .position(32'(position2)),
      .data(length_due ? DATA_WIDTH'(frame_length) : payload2),
      .words(length_due ? WORDS'(1) : words2),
      .ends(length_due || (32'(position2) + BYTES) % BATCH == 0 || 32'(position2) / BYTES == 32'(body_last) / BYTES)
  );

  assign head_data = HEAD_WIDTH'({sums[64*(BATCHES+1)-1:64], epoch, 32'(frame_length), sums[63:0]});

  always_ff @(posedge clk) begin
    length_due <= (start || (length_due && !ready)) && !rst;
    head_last <= OFFSET_WIDTH'(SUMS - 4 + (32'(frame_length) + BATCH - 1) / BATCH * 8);
    if (start) next_sum <= 1;
    else if (sum_valid) next_sum <= next_sum << 1;
    for (int i = 0; i <= BATCHES; i++) if (sum_valid && next_sum[i]) sums[64*i+:64] <= sum;
  end

  logic unused;
  assign unused = ^keep2;
endmodule
