// A small queue in distributed RAM. An entry is at the output one cycle after its push.
module dataflag_fifo #(
    parameter int WIDTH = 8,
    // How many pushes may still follow a cycle in which `room` was high, for a pipeline that cannot stall.
    parameter int SLACK = 0
) (
    input  logic             clk,
    input  logic             rst,
    output logic             room,
    input  logic             push,
    input  logic [WIDTH-1:0] push_data,
    output logic             valid,
    input  logic             pop,        // only while `valid`
    output logic [WIDTH-1:0] data
);
  localparam int DEPTH = 16;
  localparam int LIMIT = DEPTH - SLACK;

  logic [WIDTH-1:0] entries[DEPTH];
  logic [3:0] newest, oldest;
  logic [4:0] count;

  assign data = entries[oldest];

  always_ff @(posedge clk) if (push) entries[newest] <= push_data;

  always_ff @(posedge clk) begin
    if (push) newest <= newest + 1;
    if (pop) oldest <= oldest + 1;
    if (push != pop) count <= count + (push ? 5'd1 : -5'd1);
    valid <= push || count > 1 || (valid && !pop);
    room  <= push ? count < 5'(LIMIT - 1) : count < 5'(LIMIT);
    if (rst) begin
      newest <= 0;
      oldest <= 0;
      count  <= 0;
      valid  <= 0;
      room   <= 0;
    end
  end
endmodule
