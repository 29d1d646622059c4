// The proof of `ll`, `line`, `ll128` and `tff`: the flag of a beat's block holds the epoch.
// `dataflag_decoder` explains the ports.
module dataflag_flagged_proof #(
    parameter logic [63:0] PROTOCOL = "line",
    parameter int DATA_WIDTH = 64,
    parameter int SLOTS = 4,
    parameter int SLOT_SIZE = 1536,
    localparam int BYTES = DATA_WIDTH / 8,
    localparam int OFFSET_WIDTH = dataflag_layout::offset_width(PROTOCOL, SLOTS, SLOT_SIZE),
    localparam int LEFT_WIDTH = $clog2(SLOT_SIZE + 128)
) (
    input  logic                    clk,
    input  logic [            31:0] epoch,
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
  localparam logic IS_LL = PROTOCOL == dataflag_layout::LL;
  localparam int BLOCK = dataflag_layout::block_size(PROTOCOL);
  localparam int RING = dataflag_wire::LINK_RING;
  localparam int RING_END = dataflag_layout::ring_end(PROTOCOL, SLOTS, SLOT_SIZE);
  // Blocks are judged in groups. A message of `ll` is whole pairs, so judging pairs covers its padding block.
  localparam int GROUP = IS_LL ? 2 * BLOCK : BLOCK;
  localparam int GROUPS = GROUP < BYTES ? BYTES / GROUP : 1;
  localparam int FLAGS = GROUP / BLOCK;

  logic [GROUPS*FLAGS-1:0] fresh3;
  logic [GROUPS-1:0] satisfied3;

  logic flag_written;
  assign flag_written = write_strobe != 0 && 32'(write_offset) >= RING && (32'(write_offset) + BYTES) % BLOCK == 0;

  if (FLAGS > 1 && GROUP > BYTES) begin : g_wake_by_pair
    // A pair's second flag usually follows its first at once, and a read between the two would have to be
    // repeated. So the first flag wakes the decoder only when the second is due.
    localparam int DELAY = BLOCK / BYTES;
    logic [DELAY-1:0] earlier;
    logic ends_pair;
    assign ends_pair = (32'(write_offset) + BYTES) % GROUP == 0;
    assign wake = (flag_written && ends_pair) || earlier[DELAY-1];
    always_ff @(posedge clk) earlier <= DELAY'({earlier, flag_written && !ends_pair});
  end else begin : g_wake_by_flag
    assign wake = flag_written;
  end

  for (genvar i = 0; i < GROUPS * FLAGS; i++) begin : g_flag
    logic [31:0] flag2;
    if (GROUP <= BYTES) begin : g_in_beat
      assign flag2 = read_data[8*((i+1)*BLOCK-4)+:32];
    end else begin : g_tapped
      dataflag_tap #(
          .DATA_WIDTH(DATA_WIDTH), .OFFSET_WIDTH(OFFSET_WIDTH), .FROM(RING), .TO(RING_END),
          .STRIDE(GROUP), .AT((i + 1) * BLOCK - 4)
      ) tap (.offset(ahead), .word(flag2), .*);
    end
    always_ff @(posedge clk) fresh3[i] <= flag2 == epoch;
  end

  // Only `ll` has several groups in a beat, and those past the message's end are not needed.
  for (genvar i = 0; i < GROUPS; i++) begin : g_group
    assign satisfied3[i] = &fresh3[i*FLAGS+:FLAGS] || (i != 0 && left <= LEFT_WIDTH'(i * GROUP / 2));
  end
  assign length_proven3 = satisfied3[0];
  assign proven3 = &satisfied3;

  if (IS_LL) begin : g_words
    logic [DATA_WIDTH-1:0] payload2;
    for (genvar i = 0; i < BYTES / 4; i++) begin : g_word
      assign payload2[32*i+:32] = 8 * i < BYTES ? read_data[64*i%DATA_WIDTH+:32] : 32'd0;
    end
    assign length2 = read_data[31:0];
    always_ff @(posedge clk) payload3 <= payload2;
  end else begin : g_blocks
    if (BLOCK == BYTES) begin : g_in_beat
      assign length2 = read_data[8*(BLOCK-8)+:32];
    end else begin : g_tapped
      dataflag_tap #(
          .DATA_WIDTH(DATA_WIDTH), .OFFSET_WIDTH(OFFSET_WIDTH), .FROM(RING), .TO(RING_END),
          .STRIDE(BLOCK), .AT(BLOCK - 8)
      ) tap (.offset(ahead), .word(length2), .*);
    end
    always_ff @(posedge clk) payload3 <= read_data;
  end

  // Where a beat holds its own flags, there is no tap.
  logic unused;
  assign unused = ^{write_data, ahead, read_data};
endmodule
