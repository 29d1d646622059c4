// Credit, for any writes to the inbox: there is never more than the wire format's rule gives.
module credit #(parameter logic [127:0] ONLY = "", localparam int SLOTS = 3) (
    input logic clk, spend,
    input logic [3:0] write_strobe,
    input logic [9:0] write_offset,
    input logic [31:0] write_data, session
);
  logic restart = 1, available;
  logic [15:0] sent;

  dataflag_credit #(.DATA_WIDTH(32), .OFFSET_WIDTH(10), .SLOTS(SLOTS)) dut (.*);
  // Induction needs to see these.
  (* hierconn *) wire [31:0] \dut.word ;
  (* hierconn *) wire [1:0] \dut.pending ;

  // The rule, for the credit word as it was a cycle ago.
  logic [31:0] word, count;
  logic [15:0] own_sent, behind, pending;
  assign behind = own_sent - count[15:0];

  always @(posedge clk) begin
    restart <= 0;
    for (int i = 0; i < 4; i++) if (write_strobe[i] && write_offset == 384) word[8*i+:8] <= write_data[8*i+:8];
    count <= word - session;
    own_sent <= restart ? 0 : own_sent + spend;
    pending <= restart ? 0 : (count < 65536 && behind < pending ? behind : pending) + spend;
  end

  always @* begin
    assume (!spend || available);
    if (restart) assume (word == \dut.word );
    else begin
      if (ONLY == "") assert (word == \dut.word && sent == own_sent && pending <= \dut.pending );
      assert (!available || pending < SLOTS);
    end
  end
endmodule
