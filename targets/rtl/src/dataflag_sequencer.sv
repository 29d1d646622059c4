// A small accumulator machine. It runs everything that is too rare to deserve logic of its own.
//
// It has 32 variables, and takes three to nine cycles for most instructions. `dataflag_isa` lists those.
module dataflag_sequencer #(
    parameter  int OFFSET_WIDTH = 13,
    localparam int PC_WIDTH = dataflag_isa::PC_WIDTH
) (
    input logic clk,
    input logic rst,

    output logic [                       PC_WIDTH-1:0] pc,
    input  logic [dataflag_isa::INSTRUCTION_WIDTH-1:0] instruction,  // a cycle after `pc`

    // Ports, control and status. `value` names the port or the bits.
    output logic [31:0] accumulator,
    output logic [15:0] value_low,
    input  logic [15:0] port_loaded,
    output logic        port_store,
    output logic        raise,
    output logic        lower,
    input  logic [15:0] status,
    output logic        awaited,

    // As for `dataflag_inbox` and `dataflag_sender`, with the accumulator as the word.
    output logic                    word_store,
    output logic                    word_load,
    output logic [OFFSET_WIDTH-1:0] word_offset,
    input  logic                    word_valid,
    input  logic [            31:0] word_loaded,
    output logic                    run_valid,
    output logic [OFFSET_WIDTH-1:0] run_first,
    output logic [OFFSET_WIDTH-1:0] run_last,
    input  logic                    run_done
);
  localparam logic [31:0] FACTOR = dataflag_wire::HEADER_FOLD_FACTOR;

  localparam logic [2:0] FETCH = 0, DECODE = 1, OPERAND = 2, LOAD = 3, EXECUTE = 4, BRANCH = 5, WAIT = 6;
  logic [2:0] state;

  logic [4:0] op;
  logic [2:0] kind;
  logic [PC_WIDTH-1:0] target, caller, outer_caller;
  logic [31:0] value, operand, bitwise;
  logic [32:0] sum;
  logic [1:0] loading;
  logic zero, borrow, subtracts, in_inbox, is_variable, is_port, repeats, taken;

  // Variables survive a reset, so that the nonce does.
  logic [31:0] variables[32];
  initial for (int i = 0; i < 32; i++) variables[i] = 0;

  assign in_inbox = (kind & dataflag_isa::IN_INBOX) != 0;
  assign is_variable = (kind & dataflag_isa::VARIABLE) != 0;
  assign is_port = (kind & dataflag_isa::PORT) != 0;
  assign value_low = value[15:0];
  assign word_offset = OFFSET_WIDTH'(operand);
  assign run_last = OFFSET_WIDTH'(operand);
  assign run_first = op == dataflag_isa::OP_FILL ? OFFSET_WIDTH'({target, 2'b00}) : run_last;

  // The codes of the comparisons share their low bits with the operations that they need.
  assign bitwise = op[1] ? accumulator ^ operand : op[0] ? accumulator & operand : operand;
  assign sum = {1'b0, accumulator} + {1'b0, operand ^ {32{subtracts}}} + 33'(subtracts);
  assign repeats = (op == dataflag_isa::OP_MULTIPLY || op == dataflag_isa::OP_SHIFT_RIGHT) && target[5:0] != 0;
  assign taken = op == dataflag_isa::OP_IF_BELOW ? borrow : zero == (op == dataflag_isa::OP_IF_EQUAL);

  always @(posedge clk)
    if (state == EXECUTE && op == dataflag_isa::OP_STORE && kind == dataflag_isa::VARIABLE)
      variables[value[4:0]] <= accumulator;

  // `multiply` doubles and adds by turns, for each bit of the factor. `target` counts the steps.
  always_ff @(posedge clk)
    if (state == EXECUTE && op[4:3] == 0) begin
      if (!op[2]) accumulator <= bitwise;
      else if (op[1:0] == 3) accumulator <= accumulator >> 1;
      else if (op[1] && target[0]) accumulator <= accumulator << 1;
      else if (!op[1] || FACTOR[target[5:1]]) accumulator <= sum[31:0];
    end

  always_ff @(posedge clk) begin
    zero <= bitwise == 0;
    borrow <= !sum[32];
    loading <= {loading[0], word_load};
    word_load <= 0;
    word_store <= 0;
    port_store <= 0;
    raise <= 0;
    lower <= 0;
    awaited <= 0;

    case (state)
      FETCH: state <= DECODE;
      DECODE: begin
        state <= OPERAND;
        {op, kind, target, value} <= instruction;
        pc <= pc + 1;
      end
      OPERAND: begin
        operand <= is_variable ? variables[value[4:0]] : is_port ? 32'(port_loaded) : value;
        subtracts <= op == dataflag_isa::OP_SUBTRACT || op == dataflag_isa::OP_IF_BELOW;
        state <= EXECUTE;
        if (op == dataflag_isa::OP_STORE) begin
          word_store <= in_inbox;
          port_store <= is_port;
        end else if (in_inbox) begin
          state <= LOAD;
          word_load <= 1;
        end
        raise <= op == dataflag_isa::OP_RAISE;
        lower <= op == dataflag_isa::OP_LOWER;
      end
      LOAD:
      if (word_valid) begin
        state   <= EXECUTE;
        operand <= word_loaded;
      end else if (loading[1]) word_load <= 1;
      EXECUTE: begin
        state <= DECODE;
        if (repeats) begin
          state <= EXECUTE;
          target[5:0] <= target[5:0] - 1;
        end
        if (op[4:3] == 1) state <= BRANCH;
        if (op == dataflag_isa::OP_SEND || op == dataflag_isa::OP_FILL) begin
          state <= WAIT;
          run_valid <= 1;
        end
        if (op == dataflag_isa::OP_AWAIT) state <= WAIT;
        if (op == dataflag_isa::OP_JUMP || op == dataflag_isa::OP_CALL) begin
          state <= FETCH;
          pc <= target;
        end
        if (op == dataflag_isa::OP_CALL) begin
          caller <= pc;
          outer_caller <= caller;
        end
        if (op == dataflag_isa::OP_RETURN) begin
          state <= FETCH;
          pc <= caller;
          caller <= outer_caller;
        end
      end
      BRANCH: begin
        state <= taken ? FETCH : DECODE;
        if (taken) pc <= target;
      end
      default:
      if (run_valid ? run_done : (status & value_low) != 0) begin
        state <= FETCH;
        run_valid <= 0;
        awaited <= !run_valid;
      end
    endcase

    if (rst) begin
      state <= FETCH;
      pc <= 0;
      run_valid <= 0;
    end
  end
endmodule
