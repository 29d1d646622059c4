// The decoder, for any writes to a slot that starts scrubbed: no beat leaves before its proof has
// been in the inbox. The data that it reads is arbitrary too.
module decoder #(
    parameter logic [127:0] ONLY = "",
    parameter logic [63:0] PROTOCOL = "line",
    parameter int DATA_WIDTH = 256,
    parameter int SLOT_SIZE = 100,
    localparam int BYTES = DATA_WIDTH / 8,
    localparam int WIDTH = dataflag_layout::offset_width(PROTOCOL, 1, SLOT_SIZE)
) (
    input logic clk, read_ready, read_clean,
    input logic [BYTES-1:0] write_strobe,
    input logic [WIDTH-1:0] any_offset,
    input logic [DATA_WIDTH-1:0] write_data, read_data
);
  localparam logic [31:0] EPOCH = 32'h8000_0005;
  localparam int BODY = dataflag_wire::LINK_RING;
  localparam int HEAD = dataflag_layout::heads(PROTOCOL, 1, SLOT_SIZE);
  localparam int BLOCK = dataflag_layout::block_size(PROTOCOL);
  localparam int PAYLOAD = BLOCK - dataflag_layout::flag_size(PROTOCOL);
  localparam int BEATS = (SLOT_SIZE + BYTES - 1) / BYTES;
  localparam int WORDS = (dataflag_layout::ring_end(PROTOCOL, 1, SLOT_SIZE) - BODY) / 4;

  logic rst = 1, open = 0, done, corrupt, waiting, empty, m_axis_tlast, m_axis_tuser, m_axis_tvalid;
  logic [WIDTH-1:0] write_offset, beat, read_offset, body, head;
  logic [DATA_WIDTH-1:0] m_axis_tdata;
  logic [BYTES-1:0] m_axis_tkeep;

  assign write_offset = any_offset / BYTES * BYTES;
  assign body = BODY;
  assign head = HEAD;

  dataflag_decoder #(.PROTOCOL(PROTOCOL), .DATA_WIDTH(DATA_WIDTH), .SLOTS(1), .SLOT_SIZE(SLOT_SIZE)) dut (
      .epoch(EPOCH), .guarantees(8'h20), .m_axis_tready(1'b1), .*
  );

  // For each word of the slot: whether it has ever been a proof.
  logic [WORDS-1:0] seen = 0;
  for (genvar i = 0; i < WORDS; i++) begin : g_word
    logic [31:0] word = 0;
    always @(posedge clk) begin
      for (int lane = 0; lane < 4; lane++)
        if (write_offset == (BODY + 4 * i) / BYTES * BYTES && write_strobe[4*i%BYTES+lane])
          word[8*lane+:8] <= write_data[8*(4*i%BYTES+lane)+:8];
      if (PROTOCOL == "sentinel" ? dataflag_layout::has_arrived(word)
          : PROTOCOL == "checksum" && (BODY + 4 * i) != HEAD + 12 ? word == 32'h5 : word == EPOCH)
        seen[i] <= 1;
    end
  end

  // For each beat of the frame: whether the proofs of its first and its last byte have been seen.
  logic [BEATS:0] first_proven, last_proven;
  localparam int IN_HEAD = (HEAD - BODY) / 4;
  assign first_proven[BEATS] = 0;
  assign last_proven[BEATS] = 0;
  for (genvar i = 0; i < BEATS; i++) begin : g_beat
    if (BLOCK != 0) begin : g_flagged
      localparam int FIRST = (i * BYTES / PAYLOAD + (PROTOCOL == "ll") + 1) * BLOCK / 4 - 1;
      localparam int LAST = ((i * BYTES + BYTES - 1) / PAYLOAD + (PROTOCOL == "ll") + 1) * BLOCK / 4 - 1;
      assign first_proven[i] = seen[FIRST];
      assign last_proven[i] = LAST < WORDS && seen[LAST%WORDS];
    end else begin : g_raw
      assign first_proven[i] = PROTOCOL == "signal" ? seen[IN_HEAD+3]
                             : PROTOCOL == "checksum" ? &seen[IN_HEAD+:2] && &seen[IN_HEAD+3+:3]
                             : seen[IN_HEAD] && seen[IN_HEAD+1+i*BYTES/512] && seen[(i*BYTES/512*128+127)%WORDS];
      assign last_proven[i] = first_proven[i];
    end
  end

  logic [$clog2(BEATS+1)-1:0] count = 0;
  always @(posedge clk) begin
    rst  <= 0;
    open <= !rst;
    if (!rst && m_axis_tvalid) count <= count + 1;
  end

  always @*
    if (!rst && m_axis_tvalid && m_axis_tkeep[0]) assert (first_proven[count] && (!m_axis_tkeep[BYTES-1] || last_proven[count]));
endmodule
