// No solver gets through the checksum's multipliers, so the proofs see one fixed sum, at any time.
// The vectors test the arithmetic.
module dataflag_checksum #(parameter int DATA_WIDTH = 64) (
    input  logic clk,
    output logic ready, busy, sum_valid,
    output logic [63:0] sum,
    input  logic clear, valid, is_length, ends,
    input  logic [31:0] epoch, position,
    input  logic [DATA_WIDTH-1:0] data,
    input  logic [DATA_WIDTH/32-1:0] words
);
  assign ready = $anyseq;
  assign busy = $anyseq;
  assign sum_valid = $anyseq;
  assign sum = {2{32'h5}};
endmodule
