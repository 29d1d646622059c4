// The bytes of `ll`, `line`, `ll128` and `tff`: each block is payload, then a flag.
// `dataflag_encoder` explains the ports.
module dataflag_flagged_format #(
    parameter logic [63:0] PROTOCOL = "line",
    parameter int DATA_WIDTH = 64,
    parameter int SLOT_SIZE = 1536,
    parameter int OFFSET_WIDTH = 13,
    localparam int LENGTH_WIDTH = $clog2(SLOT_SIZE + 128)
) (
    input  logic                    clk,
    input  logic [            31:0] epoch,
    input  logic [LENGTH_WIDTH-1:0] frame_length,
    input  logic [OFFSET_WIDTH-1:0] position2,
    input  logic [  DATA_WIDTH-1:0] payload2,
    output logic [OFFSET_WIDTH-1:0] body_last,
    output logic [  DATA_WIDTH-1:0] wire2
);
  localparam int BLOCK = dataflag_layout::block_size(PROTOCOL);
  localparam int FLAG = dataflag_layout::flag_size(PROTOCOL);
  localparam logic IS_LL = PROTOCOL == dataflag_layout::LL;

  if (IS_LL) begin : g_pairs
    always_ff @(posedge clk) body_last <= OFFSET_WIDTH'((32'(frame_length) + 3) / 8 * 16 + 12);
  end else begin : g_blocks
    // A table takes the place of a divider. A block's payload is a multiple of its flag's size.
    localparam int STEP_WIDTH = $clog2(SLOT_SIZE / FLAG + 2);
    logic [OFFSET_WIDTH-1:0] last_words[1 << STEP_WIDTH];
    logic [STEP_WIDTH-1:0] steps;

    initial
      for (int i = 0; i < 1 << STEP_WIDTH; i++)
        last_words[i] = OFFSET_WIDTH'((i == 0 ? 0 : (i * FLAG - 1) / (BLOCK - FLAG)) * BLOCK + BLOCK - 4);

    always_ff @(posedge clk) begin
      steps <= STEP_WIDTH'((32'(frame_length) + FLAG - 1) / FLAG);
      body_last <= last_words[steps];
    end
  end

  for (genvar i = 0; i < DATA_WIDTH / 32; i++) begin : g_word
    logic [31:0] in_block, payload;
    assign in_block = (32'(position2) & ~(DATA_WIDTH / 8 - 1) | 4 * i) % BLOCK;
    assign payload = !IS_LL ? payload2[32*i+:32] : i == 0 && position2 == 0 ? 32'(frame_length) : payload2[32*(i/2)+:32];
    assign wire2[32*i+:32] = in_block < BLOCK - FLAG ? payload
                           : in_block == BLOCK - 4 ? epoch
                           : in_block == BLOCK - 8 ? 32'(frame_length) : 32'd0;
  end

  // A beat of `ll` holds half a beat of payload.
  logic unused;
  assign unused = ^payload2;
endmodule
