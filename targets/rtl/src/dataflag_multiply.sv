// The low word of a product, two cycles later, in three 16-bit multipliers.
module dataflag_multiply (
    input  logic        clk,
    input  logic [31:0] a,
    input  logic [31:0] b,
    output logic [31:0] product
);
  logic [31:0] low;
  logic [15:0] cross_a, cross_b;

  always_ff @(posedge clk) begin
    low <= 32'(a[15:0]) * 32'(b[15:0]);
    cross_a <= a[31:16] * b[15:0];
    cross_b <= a[15:0] * b[31:16];
    product <= {low[31:16] + cross_a + cross_b, low[15:0]};
  end
endmodule
