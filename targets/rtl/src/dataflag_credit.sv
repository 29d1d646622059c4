// The sender's credit, kept by watching the writes to the inbox's credit word.
module dataflag_credit #(
    parameter  int DATA_WIDTH = 64,
    parameter  int OFFSET_WIDTH = 13,
    parameter  int SLOTS = 4,
    localparam int BYTES = DATA_WIDTH / 8
) (
    input  logic                    clk,
    input  logic                    restart,
    input  logic [            31:0] session,
    input  logic [       BYTES-1:0] write_strobe,
    input  logic [OFFSET_WIDTH-1:0] write_offset,
    input  logic [  DATA_WIDTH-1:0] write_data,
    output logic                    available,
    input  logic                    spend,         // only while `available`
    output logic [            15:0] sent
);
  localparam int PENDING_WIDTH = $clog2(SLOTS + 1);

  logic [31:0] word, count;
  logic [15:0] behind;
  logic behind_valid;
  logic [PENDING_WIDTH-1:0] pending;

  assign available = pending != PENDING_WIDTH'(SLOTS);

  // The credit word is the first of its beat.
  always_ff @(posedge clk) begin
    for (int i = 0; i < 4; i++)
      if (write_strobe[i] && 32'(write_offset) == dataflag_wire::LINK_CREDIT) word[8*i+:8] <= write_data[8*i+:8];
    count <= word - session;
    behind <= sent - count[15:0];
    behind_valid <= count[31:16] == 0 && !spend;
    if (spend) begin
      sent <= sent + 1;
      pending <= pending + 1;
    end else if (behind_valid && behind >> PENDING_WIDTH == 0 && PENDING_WIDTH'(behind) < pending) begin
      pending <= PENDING_WIDTH'(behind);
    end
    if (restart) begin
      sent <= 0;
      pending <= 0;
    end
  end

  logic unused;
  assign unused = ^{write_strobe, write_data};
endmodule
