// The sums of `checksum`, a beat a cycle.
//
// A message starts with a beat that holds only its length, which gives the sum of no words. After that
// come beats of payload, in batches. `sum` follows each beat that `ends`, by 14 cycles.
module dataflag_checksum #(
    parameter  int DATA_WIDTH = 64,
    localparam int WORDS = DATA_WIDTH / 32
) (
    input  logic        clk,
    input  logic        clear,  // forgets the beats under way
    input  logic [31:0] epoch,
    output logic        ready,  // low for a few cycles after `epoch` changes
    output logic        busy,

    input logic                  valid,
    input logic                  is_length,
    input logic [          31:0] position,  // the beat's offset in the message
    input logic [DATA_WIDTH-1:0] data,      // with zeros after the message's last byte
    input logic [     WORDS-1:0] words,     // which of its words count
    input logic                  ends,

    output logic        sum_valid,
    output logic [63:0] sum
);
  localparam logic [31:0] STEP = dataflag_wire::SLOT_CHECKSUM_KEY_STEP;
  localparam logic [31:0] FOLD = dataflag_wire::HEADER_FOLD_FACTOR;

  // The seed is two folds of the epoch.
  logic [31:0] seen_epoch, first_fold, first_mixed, second_fold, seed;
  logic [6:0] settled;

  dataflag_multiply first (.clk, .a(seen_epoch ^ dataflag_wire::SLOT_CHECKSUM_SEED), .b(FOLD), .product(first_fold));
  dataflag_multiply second (.clk, .a(first_mixed), .b(FOLD), .product(second_fold));

  assign ready = settled[6] && epoch == seen_epoch;

  always_ff @(posedge clk) begin
    seen_epoch <= epoch;
    first_mixed <= first_fold ^ (first_fold >> 15);
    seed <= second_fold ^ (second_fold >> 15);
    if (epoch == seen_epoch) settled <= {settled[5:0], 1'b1};
    else settled <= 0;
  end

  // A number after a name is the cycles since the beat came in.
  logic [13:1] valid_at, ends_at;
  logic [12:1] is_length_at, starts_at;
  logic [31:0] steps2;
  logic [32*WORDS-1:0] lows11, highs11;

  dataflag_multiply keys (.clk, .a(is_length ? ~32'd0 : position >> 2), .b(STEP), .product(steps2));

  for (genvar i = 0; i < WORDS; i++) begin : g_word
    logic [31:0] word1, word2, word3, key3, key4, key5, key6, x4, x6, x7, x9, y10, y11, keyed3, y9, high11;
    logic [6:1] counts_at;

    assign keyed3 = word3 ^ key3;
    assign y9 = x9 ^ (x9 >> 16);

    dataflag_multiply mix1 (.clk, .a(x4), .b(dataflag_wire::SLOT_CHECKSUM_MIX_1), .product(x6));
    dataflag_multiply mix2 (.clk, .a(x7), .b(dataflag_wire::SLOT_CHECKSUM_MIX_2), .product(x9));
    dataflag_multiply mix3 (.clk, .a(y9), .b(x9), .product(high11));

    // A word that does not count becomes 0 before the second product, and so adds 0 to both halves.
    always_ff @(posedge clk) begin
      counts_at <= {counts_at[5:1], words[i]};
      word1 <= data[32*i+:32];
      word2 <= word1;
      word3 <= word2;
      key3 <= seed + steps2 + i * STEP;
      key4 <= key3;
      key5 <= key4;
      key6 <= key5;
      x4 <= keyed3 ^ (keyed3 >> 16);
      x7 <= counts_at[6] ? (x6 ^ (x6 >> 15)) + key6 : 32'd0;
      y10 <= y9;
      y11 <= y10;
    end

    assign lows11[32*i+:32] = y11;
    assign highs11[32*i+:32] = high11;
  end

  function automatic logic [31:0] add_words(input logic [32*WORDS-1:0] terms);
    add_words = 0;
    for (int i = 0; i < WORDS; i++) add_words = add_words + terms[32*i+:32];
  endfunction

  function automatic logic [31:0] finish(input logic [31:0] half);
    finish = half ^ 32'(!dataflag_layout::has_arrived(half));
  endfunction

  logic [31:0] low12, high12, low13, high13, length_low, length_high;

  assign busy = valid || valid_at != 0 || sum_valid;

  always_ff @(posedge clk) begin
    valid_at <= clear ? '0 : {valid_at[12:1], valid};
    ends_at <= {ends_at[12:1], ends};
    is_length_at <= {is_length_at[11:1], is_length};
    starts_at <= {starts_at[11:1], position % dataflag_wire::SLOT_CHECKSUM_BATCH == 0};
    low12 <= add_words(lows11);
    high12 <= add_words(highs11);
    if (valid_at[12] && is_length_at[12]) begin
      length_low <= low12;
      length_high <= high12;
      low13 <= low12;
      high13 <= high12;
    end else if (valid_at[12]) begin
      low13  <= low12 + (starts_at[12] ? length_low : low13);
      high13 <= high12 + (starts_at[12] ? length_high : high13);
    end
    sum_valid <= valid_at[13] && ends_at[13] && !clear;
    sum <= {finish(high13), finish(low13)};
  end
endmodule
