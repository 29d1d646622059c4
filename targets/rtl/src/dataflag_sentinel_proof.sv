// The proof of `sentinel`: the length, the block's mask and the beat's probed words have all arrived.
// A unit is a whole block, or at most a beat. `dataflag_decoder` explains the ports.
module dataflag_sentinel_proof #(
    parameter  int DATA_WIDTH = 64,
    parameter  int SLOTS = 4,
    parameter  int SLOT_SIZE = 1536,
    localparam int BYTES = DATA_WIDTH / 8,
    localparam int OFFSET_WIDTH = dataflag_layout::offset_width(dataflag_layout::SENTINEL, SLOTS, SLOT_SIZE),
    localparam int LEFT_WIDTH = $clog2(SLOT_SIZE + 128)
) (
    input  logic                    clk,
    input  logic [OFFSET_WIDTH-1:0] body,
    input  logic [OFFSET_WIDTH-1:0] head,
    input  logic [             7:0] guarantees,
    input  logic [       BYTES-1:0] write_strobe,
    input  logic [OFFSET_WIDTH-1:0] write_offset,
    input  logic [  DATA_WIDTH-1:0] write_data,
    input  logic [OFFSET_WIDTH-1:0] ahead,
    input  logic [  DATA_WIDTH-1:0] read_data,
    input  logic [  LEFT_WIDTH-1:0] left,
    output logic                    wake,
    output logic [            31:0] length2,
    output logic                    length_proven3,
    output logic                    proven3,
    output logic [  DATA_WIDTH-1:0] payload3
);
  localparam int RING = dataflag_wire::LINK_RING;
  localparam int HEADS = dataflag_layout::heads(dataflag_layout::SENTINEL, SLOTS, SLOT_SIZE);
  localparam int RING_END = dataflag_layout::ring_end(dataflag_layout::SENTINEL, SLOTS, SLOT_SIZE);
  localparam int BLOCK = dataflag_layout::MASKED_BLOCK;
  localparam int WORDS = BYTES / 4;

  logic [OFFSET_WIDTH-1:0] mask_offset;
  logic [31:0] marked_length2, mask2, block_probe2;
  logic [8:0] unit, position1, position2;
  logic ordered, block_proven3;
  logic [WORDS-1:0] satisfied3;

  assign mask_offset = head + OFFSET_WIDTH'(dataflag_wire::SLOT_SENTINEL_MASKS + (32'(ahead) / BLOCK - 32'(body) / BLOCK) * 4);

  dataflag_tap #(
      .DATA_WIDTH(DATA_WIDTH), .OFFSET_WIDTH(OFFSET_WIDTH), .FROM(HEADS), .TO(RING_END),
      .STRIDE(dataflag_layout::CACHE_LINE), .AT(0)
  ) length_tap (.offset(head), .word(marked_length2), .*);

  dataflag_tap #(
      .DATA_WIDTH(DATA_WIDTH), .OFFSET_WIDTH(OFFSET_WIDTH), .FROM(HEADS), .TO(RING_END), .STRIDE(4), .AT(0)
  ) mask_tap (.offset(mask_offset), .word(mask2), .*);

  dataflag_tap #(
      .DATA_WIDTH(DATA_WIDTH), .OFFSET_WIDTH(OFFSET_WIDTH), .FROM(RING), .TO(HEADS), .STRIDE(BLOCK), .AT(BLOCK - 4)
  ) probe_tap (.offset(ahead), .word(block_probe2), .*);

  // Where the direction is ordered, only a block's last beat and the head can complete a proof.
  assign wake = write_strobe != 0 && 32'(write_offset) >= RING
      && (!ordered || 32'(write_offset) >= HEADS || (32'(write_offset) + BYTES) % BLOCK == 0);
  assign length2 = marked_length2 ^ dataflag_wire::SLOT_SENTINEL_LEN_MARK;
  assign proven3 = length_proven3 && (left == 0 || (block_proven3 && &satisfied3));

  always_ff @(posedge clk) begin
    ordered <= dataflag_layout::is_ordered(guarantees);
    unit <= dataflag_layout::unit_mask(guarantees);
    position1 <= ahead[8:0];
    position2 <= position1;
    length_proven3 <= dataflag_layout::has_arrived(marked_length2);
    block_proven3 <= dataflag_layout::has_arrived(mask2) && (!ordered || dataflag_layout::has_arrived(block_probe2));
  end

  for (genvar i = 0; i < WORDS; i++) begin : g_word
    logic probed2, missing3;
    assign probed2 = ((position2 | 9'(4 * i + 3)) & unit) == unit;
    assign satisfied3[i] = !missing3 || left <= (LEFT_WIDTH'(4 * i) & ~(LEFT_WIDTH'(unit)));
    always_ff @(posedge clk) begin
      missing3 <= probed2 && !dataflag_layout::has_arrived(read_data[32*i+:32]);
      payload3[32*i+:32] <= read_data[32*i+:32] ^ (probed2 ? mask2 : 32'd0);
    end
  end
endmodule
