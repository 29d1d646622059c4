// Block RAM with one write port and one read port. A read takes one cycle.
//
// Block RAM leaves a read of the entry that is being written undefined. Each user of this module
// either avoids that or discards the result, so synthesis need add no bypass.
module dataflag_ram #(
    parameter int WIDTH = 32,
    parameter int INDEX_WIDTH = 8,
    parameter int LANES = 1  // the parts of an entry that can be written separately
) (
    input  logic                   clk,
    input  logic [      LANES-1:0] write_lanes,
    input  logic [INDEX_WIDTH-1:0] write_index,
    input  logic [      WIDTH-1:0] write_data,
    input  logic [INDEX_WIDTH-1:0] read_index,
    output logic [      WIDTH-1:0] read_data
);
  localparam int LANE = WIDTH / LANES;

  (* no_rw_check *) logic [WIDTH-1:0] entries[1 << INDEX_WIDTH];

  for (genvar lane = 0; lane < LANES; lane++) begin : g_lane
    always @(posedge clk)
      if (write_lanes[lane]) entries[write_index][lane*LANE+:LANE] <= write_data[lane*LANE+:LANE];
  end

  always_ff @(posedge clk) read_data <= entries[read_index];
endmodule
