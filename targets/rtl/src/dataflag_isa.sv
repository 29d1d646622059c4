// The instructions of `dataflag_sequencer`, and the ports and bits of `dataflag_control`.
package dataflag_isa;
  // A module needs only some of these.
  /* verilator lint_off UNUSEDPARAM */
  localparam int PC_WIDTH = 10;
  // An instruction is an operation, an operand's kind, a target, and the operand's value.
  localparam int INSTRUCTION_WIDTH = 5 + 3 + PC_WIDTH + 32;

  // These change the accumulator. `multiply` replaces it with the operand times the factor of `fold`.
  localparam logic [4:0] OP_LOAD = 0;
  localparam logic [4:0] OP_AND = 1;
  localparam logic [4:0] OP_XOR = 2;
  localparam logic [4:0] OP_ADD = 4;
  localparam logic [4:0] OP_SUBTRACT = 5;
  localparam logic [4:0] OP_MULTIPLY = 6;
  localparam logic [4:0] OP_SHIFT_RIGHT = 7;
  // These compare it with the operand, and may go to the target.
  localparam logic [4:0] OP_IF_BELOW = 8;
  localparam logic [4:0] OP_IF_ANY = 9;
  localparam logic [4:0] OP_IF_DIFFERS = 10;
  localparam logic [4:0] OP_IF_EQUAL = 14;
  localparam logic [4:0] OP_JUMP = 16;
  localparam logic [4:0] OP_CALL = 17;  // two deep
  localparam logic [4:0] OP_RETURN = 18;
  // These write it: here; to one offset of the peer; to every word of the peer from the target to the operand.
  localparam logic [4:0] OP_STORE = 20;
  localparam logic [4:0] OP_SEND = 22;
  localparam logic [4:0] OP_FILL = 23;
  // These set and clear bits of control, and wait for any of some bits of status.
  localparam logic [4:0] OP_RAISE = 24;
  localparam logic [4:0] OP_LOWER = 25;
  localparam logic [4:0] OP_AWAIT = 26;

  // With `IN_INBOX`, the constant or the variable is the offset of a word.
  localparam logic [2:0] CONSTANT = 0;
  localparam logic [2:0] VARIABLE = 1;
  localparam logic [2:0] PORT = 2;
  localparam logic [2:0] IN_INBOX = 4;

  // Ports to read. The counts have 16 bits.
  localparam int STATUS = 0;
  localparam int SENT = 1;
  localparam int CONSUMED = 2;
  localparam int ABORT_CODE = 3;

  // Ports to write.
  localparam int SESSION = 1;
  localparam int PEER_LOW = 2;
  localparam int PEER_HIGH = 4;
  localparam int OUTBOUND = 8;
  localparam int INBOUND = 16;

  // Bits of control.
  localparam int SERVING = 1;    // the slave port answers
  localparam int HOLDING = 2;    // the master port may write
  localparam int SCRUB = 4;
  localparam int RECEIVING = 8;
  localparam int SENDING = 16;
  localparam int CLOSED = 32;
  localparam int PEER_CLOSED = 64;

  // Bits of status. The first two stay set until an `await` of the first has ended.
  localparam int WRITTEN = 1;    // the bus has written to the header, the control block or the greeting
  localparam int TICKED = 2;
  localparam int FENCED = 4;
  localparam int SCRUBBED = 8;
  localparam int DELIVERING = 16;  // a frame is on its way to the stream
  localparam int RECEIVER_WAITS = 32;
  localparam int SENDER_WAITS = 64;
  localparam int CORRUPT = 128;
  localparam int WRITE_FAILED = 256;
  localparam int CLOSE_DUE = 512;
  localparam int ABORT_DUE = 1024;
  /* verilator lint_on UNUSEDPARAM */
endpackage
