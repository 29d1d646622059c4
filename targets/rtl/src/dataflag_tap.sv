// A copy of one word in every `STRIDE` bytes of a part of the inbox, kept by watching the writes.
//
// It gives a decoder the proof of a beat in the same cycle as the beat itself. `word` follows
// `offset` by two cycles, as the inbox's data does. It is 0, which proves nothing, if the read met a write.
module dataflag_tap #(
    parameter  int DATA_WIDTH = 64,
    parameter  int OFFSET_WIDTH = 13,
    parameter  int FROM = 512,   // the part of the inbox
    parameter  int TO = 1024,
    parameter  int STRIDE = 64,  // a power of two
    parameter  int AT = 60,      // the word's offset in its stride
    localparam int BYTES = DATA_WIDTH / 8
) (
    input  logic                    clk,
    input  logic [       BYTES-1:0] write_strobe,
    input  logic [OFFSET_WIDTH-1:0] write_offset,
    input  logic [  DATA_WIDTH-1:0] write_data,
    input  logic [OFFSET_WIDTH-1:0] offset,        // any offset in the stride
    output logic [            31:0] word
);
  // An entry holds the tapped words of one stride or of one beat, whichever is longer.
  localparam int SPAN = STRIDE > BYTES ? STRIDE : BYTES;
  localparam int WORDS = SPAN / STRIDE;
  localparam int INDEX_WIDTH = TO - FROM > SPAN ? $clog2((TO - FROM) / SPAN) : 1;

  logic hit, collided;
  logic [4*WORDS-1:0] lanes;
  logic [32*WORDS-1:0] tapped, ram_entry, entry;
  logic [INDEX_WIDTH-1:0] write_index, read_index;
  logic [5:0] position1, position2;

  assign hit = 32'(write_offset) >= FROM && 32'(write_offset) < TO && 32'(write_offset) % SPAN / BYTES == AT / BYTES;
  assign write_index = INDEX_WIDTH'(32'(write_offset) / SPAN);
  assign read_index = INDEX_WIDTH'(32'(offset) / SPAN);
  assign word = entry[32*(32'(position2)%SPAN/STRIDE)+:32];

  for (genvar i = 0; i < WORDS; i++) begin : g_word
    assign lanes[4*i+:4] = hit ? write_strobe[(i*STRIDE+AT)%BYTES+:4] : 4'd0;
    assign tapped[32*i+:32] = write_data[8*((i*STRIDE+AT)%BYTES)+:32];
  end

  dataflag_ram #(.WIDTH(32 * WORDS), .INDEX_WIDTH(INDEX_WIDTH), .LANES(4 * WORDS)) ram (
      .clk,
      .write_lanes(lanes),
      .write_index,
      .write_data(tapped),
      .read_index,
      .read_data(ram_entry)
  );

  always_ff @(posedge clk) begin
    collided <= lanes != 0 && write_index == read_index;
    entry <= collided ? '0 : ram_entry;
    position1 <= offset[5:0];
    position2 <= position1;
  end

  logic unused;
  assign unused = ^{write_strobe, write_data, position2};
endmodule
