// Credit that comes and goes at will, for sender.sv.
module dataflag_credit #(parameter int DATA_WIDTH = 32, OFFSET_WIDTH = 10, SLOTS = 1) (
    input  logic clk, restart, spend,
    input  logic [31:0] session,
    input  logic [DATA_WIDTH/8-1:0] write_strobe,
    input  logic [OFFSET_WIDTH-1:0] write_offset,
    input  logic [DATA_WIDTH-1:0] write_data,
    output logic available,
    output logic [15:0] sent
);
  assign available = $anyseq;
  // In place of a count: whether credit is being spent, and whether that is allowed.
  assign sent = {spend, available};
endmodule
