// The proof of `signal`: the slot's head holds the epoch. `dataflag_decoder` explains the ports.
module dataflag_signal_proof #(
    parameter  int DATA_WIDTH = 64,
    parameter  int SLOTS = 4,
    parameter  int SLOT_SIZE = 1536,
    localparam int BYTES = DATA_WIDTH / 8,
    localparam int OFFSET_WIDTH = dataflag_layout::offset_width(dataflag_layout::SIGNAL, SLOTS, SLOT_SIZE)
) (
    input  logic                    clk,
    input  logic [OFFSET_WIDTH-1:0] head,
    input  logic [            31:0] epoch,
    input  logic [       BYTES-1:0] write_strobe,
    input  logic [OFFSET_WIDTH-1:0] write_offset,
    input  logic [  DATA_WIDTH-1:0] write_data,
    input  logic [  DATA_WIDTH-1:0] read_data,
    output logic                    wake,
    output logic [            31:0] length2,
    output logic                    length_proven3,
    output logic                    proven3,
    output logic [  DATA_WIDTH-1:0] payload3
);
  localparam int HEADS = dataflag_layout::heads(dataflag_layout::SIGNAL, SLOTS, SLOT_SIZE);
  localparam int RING_END = dataflag_layout::ring_end(dataflag_layout::SIGNAL, SLOTS, SLOT_SIZE);
  localparam int LINE = dataflag_layout::CACHE_LINE;
  localparam int EPOCH_AT = dataflag_wire::SLOT_SIGNAL_EPOCH;

  logic [31:0] flag2;

  dataflag_tap #(
      .DATA_WIDTH(DATA_WIDTH), .OFFSET_WIDTH(OFFSET_WIDTH), .FROM(HEADS), .TO(RING_END),
      .STRIDE(LINE), .AT(EPOCH_AT)
  ) flag_tap (.offset(head), .word(flag2), .*);

  dataflag_tap #(
      .DATA_WIDTH(DATA_WIDTH), .OFFSET_WIDTH(OFFSET_WIDTH), .FROM(HEADS), .TO(RING_END),
      .STRIDE(LINE), .AT(dataflag_wire::SLOT_SIGNAL_LEN)
  ) length_tap (.offset(head), .word(length2), .*);

  assign wake = write_strobe[EPOCH_AT%BYTES+:4] != 0 && write_offset == (head | OFFSET_WIDTH'(EPOCH_AT / BYTES * BYTES));
  assign length_proven3 = proven3;

  always_ff @(posedge clk) begin
    proven3  <= flag2 == epoch;
    payload3 <= read_data;
  end
endmodule
