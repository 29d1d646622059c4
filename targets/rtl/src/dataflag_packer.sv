// Packs pieces of a frame into whole beats, and queues those for an AXI4-Stream.
//
// Every piece but the last is a multiple of `GRANULE` bytes. The cycle after a last piece must be free.
module dataflag_packer #(
    parameter  int DATA_WIDTH = 64,
    parameter  int GRANULE = 8,
    localparam int BYTES = DATA_WIDTH / 8
) (
    input logic clk,
    input logic rst,

    output logic                  piece_room,   // a piece may follow each of its cycles, up to four cycles later
    input  logic                  piece_valid,
    input  logic [DATA_WIDTH-1:0] piece_data,
    input  logic [           6:0] piece_size,   // in bytes, from the lowest
    input  logic                  piece_last,
    input  logic                  piece_cut,    // with `piece_last`: the frame is not whole
    output logic                  empty,

    output logic [DATA_WIDTH-1:0] m_axis_tdata,
    output logic [     BYTES-1:0] m_axis_tkeep,
    output logic                  m_axis_tlast,
    output logic                  m_axis_tuser,
    output logic                  m_axis_tvalid,
    input  logic                  m_axis_tready
);
  localparam int GRANULES = BYTES / GRANULE;
  localparam int BITS = 8 * GRANULE;

  logic [DATA_WIDTH-1:0] held, rotated, merged;
  logic [6:0] held_size;
  logic [7:0] total;
  logic flushing, overflows, push;
  logic [BYTES-1:0] keep;

  assign total = 8'(held_size) + (flushing ? 8'd0 : 8'(piece_size));
  assign overflows = GRANULES > 1 && total > 8'(BYTES);
  assign push = flushing || (piece_valid && (piece_last || total >= 8'(BYTES)));
  assign keep = ~({BYTES{1'b1}} << total);
  assign empty = !piece_valid && !flushing && !m_axis_tvalid;

  for (genvar i = 0; i < GRANULES; i++) begin : g_granule
    assign rotated[i*BITS+:BITS] = piece_data[BITS*((i-32'(held_size)/GRANULE)&(GRANULES-1))+:BITS];
    assign merged[i*BITS+:BITS] = held_size > 7'(i * GRANULE) ? held[i*BITS+:BITS] : rotated[i*BITS+:BITS];
  end

  always_ff @(posedge clk) begin
    flushing <= piece_valid && piece_last && overflows;
    if (piece_valid) begin
      held <= push ? rotated : merged;
      held_size <= piece_last && !overflows ? 7'd0 : 7'(total) & 7'(BYTES - 1);
    end
    if (rst || flushing || GRANULES == 1) begin
      flushing  <= 0;
      held_size <= 0;
    end
  end

  dataflag_fifo #(.WIDTH(DATA_WIDTH + BYTES + 2), .SLACK(6)) beats (
      .clk, .rst,
      .room(piece_room),
      .push,
      .push_data({merged, keep, flushing || (piece_last && !overflows), piece_cut && !flushing}),
      .valid(m_axis_tvalid),
      .pop(m_axis_tvalid && m_axis_tready),
      .data({m_axis_tdata, m_axis_tkeep, m_axis_tlast, m_axis_tuser})
  );
endmodule
