// The proof of `checksum`: the sums of the length and of a beat's batch are those in the head.
//
// It reads and sums a batch before the decoder reads it again to hand it on. Any write to the slot
// undoes the proof, so the bytes that are handed on are the bytes that were summed. A message takes
// two cycles a beat. `dataflag_decoder` explains the ports.
module dataflag_checksum_proof #(
    parameter  int DATA_WIDTH = 64,
    parameter  int SLOTS = 4,
    parameter  int SLOT_SIZE = 1536,
    localparam int BYTES = DATA_WIDTH / 8,
    localparam int OFFSET_WIDTH = dataflag_layout::offset_width(dataflag_layout::CHECKSUM, SLOTS, SLOT_SIZE)
) (
    input  logic                    clk,
    input  logic                    rst,
    input  logic                    open,
    input  logic [OFFSET_WIDTH-1:0] body,
    input  logic [OFFSET_WIDTH-1:0] head,
    input  logic [            31:0] epoch,
    input  logic [       BYTES-1:0] write_strobe,
    input  logic [OFFSET_WIDTH-1:0] write_offset,
    input  logic [  DATA_WIDTH-1:0] write_data,
    input  logic                    read_ready,
    input  logic [  DATA_WIDTH-1:0] read_data,
    input  logic [OFFSET_WIDTH-1:0] beat,
    input  logic                    started,
    input  logic                    done,
    output logic                    wake,
    output logic                    proving,
    output logic [OFFSET_WIDTH-1:0] proof_offset,
    output logic [            31:0] length2,
    output logic                    length_proven3,
    output logic                    proven3,
    output logic [  DATA_WIDTH-1:0] payload3
);
  localparam int HEADS = dataflag_layout::heads(dataflag_layout::CHECKSUM, SLOTS, SLOT_SIZE);
  localparam int RING_END = dataflag_layout::ring_end(dataflag_layout::CHECKSUM, SLOTS, SLOT_SIZE);
  localparam int BODY_STRIDE = dataflag_layout::body_stride(dataflag_layout::CHECKSUM, SLOT_SIZE);
  localparam int HEAD_STRIDE = dataflag_layout::head_stride(dataflag_layout::CHECKSUM, SLOT_SIZE);
  localparam int BATCH = dataflag_wire::SLOT_CHECKSUM_BATCH;
  localparam int SUMS = dataflag_wire::SLOT_CHECKSUM_SUMS;
  localparam int WORDS = BYTES / 4;

  // SETTLE lets the taps follow a write. A batch is then summed in LENGTH, PAYLOAD and JUDGE.
  localparam logic [2:0] SETTLE = 0, LENGTH = 1, PAYLOAD = 2, JUDGE = 3, FAILED = 4, PROVEN = 5;
  logic [2:0] state;
  logic [3:0] settled;

  logic [OFFSET_WIDTH-1:0] batch;     // the offset in the message of the batch that is being proven
  logic [OFFSET_WIDTH-1:0] position;  // of the next beat to sum
  logic [OFFSET_WIDTH-1:0] needed, sum_offset;
  logic [8*SUMS-1:0] fields;          // the head before its batches' sums
  logic [63:0] batch_sum;
  logic written, has_payload, head_summed, epoch_found;

  for (genvar i = 0; i < SUMS / 4; i++) begin : g_field
    dataflag_tap #(
        .DATA_WIDTH(DATA_WIDTH), .OFFSET_WIDTH(OFFSET_WIDTH), .FROM(HEADS), .TO(RING_END),
        .STRIDE(dataflag_layout::CACHE_LINE), .AT(4 * i)
    ) tap (.offset(head), .word(fields[32*i+:32]), .*);
  end

  for (genvar i = 0; i < 2; i++) begin : g_half
    dataflag_tap #(
        .DATA_WIDTH(DATA_WIDTH), .OFFSET_WIDTH(OFFSET_WIDTH), .FROM(HEADS), .TO(RING_END), .STRIDE(8), .AT(4 * i)
    ) tap (.offset(sum_offset), .word(batch_sum[32*i+:32]), .*);
  end

  logic reading, ends_batch, valid1, valid2, ends1, ends2, ready, busy, sum_valid;
  logic [OFFSET_WIDTH-1:0] position1, position2, left1;
  logic [BYTES-1:0] keep2;
  logic [DATA_WIDTH-1:0] data2;
  logic [WORDS-1:0] words2;
  logic [63:0] sum;

  assign needed = (beat - body) & ~(OFFSET_WIDTH'(BATCH - 1));
  assign sum_offset = head + OFFSET_WIDTH'(SUMS + 32'(batch) / BATCH * 8);
  assign proof_offset = body + position;
  assign reading = state == PAYLOAD && read_ready;
  assign ends_batch = OFFSET_WIDTH'(length2) - position <= OFFSET_WIDTH'(BYTES) || (32'(position) + BYTES) % BATCH == 0;

  for (genvar i = 0; i < BYTES; i++) begin : g_byte
    assign data2[8*i+:8] = keep2[i] ? read_data[8*i+:8] : 8'd0;
    if (i % 4 == 0) begin : g_word
      assign words2[i/4] = keep2[i];
    end
  end

  // The sum is cleared whenever the proof starts again.
  logic restart;
  assign restart = rst || !open || written || (state == PROVEN && !done && needed != batch);

  dataflag_checksum #(.DATA_WIDTH(DATA_WIDTH)) checksum (
      .clk, .epoch, .ready, .busy, .sum_valid, .sum,
      .clear(state == SETTLE),
      .valid(state == LENGTH || valid2),
      .is_length(state == LENGTH),
      .position(32'(position2)),
      .data(state == LENGTH ? DATA_WIDTH'(length2) : data2),
      .words(state == LENGTH ? WORDS'(1) : words2),
      .ends(state == LENGTH || ends2)
  );

  // A read in the cycle of a write is judged three cycles later, and `state` has changed after two.
  assign length_proven3 = state == PROVEN;
  assign proven3 = state == PROVEN && needed == batch;
  assign proving = state != PROVEN && state != FAILED || written;

  always_ff @(posedge clk) begin
    written <= write_strobe != 0 && (write_offset - body < OFFSET_WIDTH'(BODY_STRIDE)
                                  || write_offset - head < OFFSET_WIDTH'(HEAD_STRIDE));
    payload3 <= read_data;
    valid1 <= reading;
    valid2 <= valid1;
    ends1 <= ends_batch;
    ends2 <= ends1;
    position1 <= position;
    position2 <= position1;
    left1 <= OFFSET_WIDTH'(length2) - position;
    keep2 <= ~({BYTES{1'b1}} << left1);
    epoch_found <= fields[8*dataflag_wire::SLOT_CHECKSUM_EPOCH+:32] == epoch;
    has_payload <= length2 != 0 && length2 <= SLOT_SIZE;
    settled <= {settled[2:0], 1'b1};
    wake <= 0;

    case (state)
      SETTLE: begin
        // Once the decoder has the length, every batch must be of that length.
        if (!started) length2 <= fields[8*dataflag_wire::SLOT_CHECKSUM_LEN+:32];
        batch <= needed;
        position <= needed;
        head_summed <= 0;
        if (settled[3] && ready) state <= epoch_found ? LENGTH : FAILED;
      end
      LENGTH: state <= has_payload ? PAYLOAD : JUDGE;
      PAYLOAD:
      if (reading) begin
        position <= position + OFFSET_WIDTH'(BYTES);
        if (ends_batch) state <= JUDGE;
      end
      default: ;
    endcase

    if (sum_valid && (state == PAYLOAD || state == JUDGE)) begin
      head_summed <= 1;
      if (sum != (head_summed ? batch_sum : fields[63:0])) state <= FAILED;
      else if (head_summed || !has_payload) begin
        state <= PROVEN;
        wake  <= 1;
      end
    end

    if (restart) begin
      state <= SETTLE;
      settled <= 0;
      valid1 <= 0;
      valid2 <= 0;
    end
  end

  logic unused;
  assign unused = busy;
endmodule
