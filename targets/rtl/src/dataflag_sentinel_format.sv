// The bytes of `sentinel`: masked probed words, and a head of the length and each block's mask.
//
// Nearly every block can use the first mask. A frame with any word that might not is marked as it
// comes in, and gets a scan before it is written. The scan repeats a block until its mask works.
// `dataflag_encoder` explains the ports.
module dataflag_sentinel_format #(
    parameter  int DATA_WIDTH = 64,
    parameter  int SLOT_SIZE = 1536,
    parameter  int OFFSET_WIDTH = 13,
    localparam int LENGTH_WIDTH = $clog2(SLOT_SIZE + 128),
    localparam int HEAD_WIDTH = 8 * dataflag_layout::head_stride(dataflag_layout::SENTINEL, SLOT_SIZE)
) (
    input  logic                    clk,
    input  logic [  DATA_WIDTH-1:0] s_axis_tdata,
    output logic                    mark,
    input  logic [             7:0] guarantees,
    input  logic                    start,
    input  logic                    scanning,
    input  logic [LENGTH_WIDTH-1:0] frame_length,
    input  logic                    valid2,
    input  logic [OFFSET_WIDTH-1:0] position2,
    input  logic [  DATA_WIDTH-1:0] payload2,
    output logic                    rescan2,
    output logic [OFFSET_WIDTH-1:0] body_last,
    output logic [OFFSET_WIDTH-1:0] head_last,
    output logic [  DATA_WIDTH-1:0] wire2,
    output logic [  HEAD_WIDTH-1:0] head_data,
    output logic                    probe_apart,
    output logic [            31:0] probe
);
  localparam int BLOCK = dataflag_layout::MASKED_BLOCK;
  localparam int BLOCKS = (SLOT_SIZE + BLOCK - 1) / BLOCK;
  localparam int WORDS = DATA_WIDTH / 32;
  localparam logic [31:0] FIRST_MASK = dataflag_wire::SLOT_SENTINEL_FIRST_MASK;

  logic [8*BLOCKS-1:0] tries;  // each block's mask, less the first
  logic [31:0] mask2;
  logic [8:0] unit;
  logic ordered;
  logic [WORDS-1:0] suspect, hidden2;

  assign mask2 = FIRST_MASK | 32'(8'(tries >> 32'(position2) / BLOCK * 8));
  assign probe = FIRST_MASK | 32'(8'(tries >> 32'(body_last) / BLOCK * 8));
  assign probe_apart = ordered && frame_length != 0 && 32'(body_last) % BLOCK != BLOCK - 4;
  assign mark = suspect != 0;
  assign rescan2 = scanning && valid2 && hidden2 != 0;

  for (genvar i = 0; i < WORDS; i++) begin : g_word
    logic probed2;
    // A word that the frame only partly fills gets a top byte of 0, and the first mask suits any such word.
    assign suspect[i] = !dataflag_layout::has_arrived(s_axis_tdata[32*i+:32] ^ FIRST_MASK);
    assign probed2 = ((position2[8:0] | 9'(4 * i + 3)) & unit) == unit;
    assign wire2[32*i+:32] = payload2[32*i+:32] ^ (probed2 ? mask2 : 32'd0);
    assign hidden2[i] = probed2 && !dataflag_layout::has_arrived(payload2[32*i+:32] ^ mask2);
  end

  assign head_data[31:0] = 32'(frame_length) | dataflag_wire::SLOT_SENTINEL_LEN_MARK;
  for (genvar i = 0; i < HEAD_WIDTH / 32 - 1; i++) begin : g_mask
    if (i < BLOCKS) begin : g_block
      assign head_data[32*(i+1)+:32] = FIRST_MASK | 32'(tries[8*i+:8]);
      always_ff @(posedge clk)
        if (start) tries[8*i+:8] <= 0;
        else if (rescan2 && 32'(position2) / BLOCK == i) tries[8*i+:8] <= tries[8*i+:8] + 1;
    end else begin : g_padding
      assign head_data[32*(i+1)+:32] = 0;
    end
  end

  // Where the direction is not ordered, the last unit is written whole.
  always_ff @(posedge clk) begin
    ordered <= dataflag_layout::is_ordered(guarantees);
    unit <= dataflag_layout::unit_mask(guarantees);
    body_last <= ((OFFSET_WIDTH'(frame_length) - 1) | (ordered ? '0 : OFFSET_WIDTH'(unit))) & ~(OFFSET_WIDTH'(3));
    head_last <= OFFSET_WIDTH'((32'(frame_length) + BLOCK - 1) / BLOCK * 4);
  end
endmodule
