// The master port, for any runs inside an inbox of `LIMIT` bytes and any slave.
module outbox #(parameter logic [127:0] ONLY = "", localparam int LIMIT = 1536, BYTES = 64) (
    input logic clk, holding, beat_valid, beat_bit, m_axi_awready, m_axi_wready, m_axi_bvalid,
    input logic [10:0] beat_offset, beat_until,
    input logic [13:0] address
);
  logic rst = 1;
  logic beat_room, idle, m_axi_awvalid, m_axi_wlast, m_axi_wvalid;
  logic [13:0] m_axi_awaddr, peer_address;
  logic [7:0] m_axi_awlen;
  logic [8*BYTES-1:0] m_axi_wdata;
  logic [BYTES-1:0] m_axi_wstrb;

  // All bits of data take the same path, so one stands for them.
  dataflag_outbox #(.DATA_WIDTH(8 * BYTES), .ADDR_WIDTH(14), .OFFSET_WIDTH(11)) dut (.beat_data({511'd0, beat_bit}), .*);

  logic [4:1] had_room = 0;
  logic aw_waited = 0, w_waited = 0, was_holding;
  logic [21:0] aw_before;
  logic [2:0] w_before;

  // The lengths of the bursts that have been offered and not finished, oldest first.
  logic [1:0] bursts = 0;
  logic [7:0] oldest_left, next_len;
  logic begins, finishes;
  assign begins = m_axi_awvalid && !aw_waited;
  assign finishes = m_axi_wvalid && m_axi_wready && m_axi_wlast;

  always @(posedge clk) begin
    rst <= 0;
    if (rst) peer_address <= address & ~14'd511;
    had_room <= {had_room[3:1], beat_room && !rst};
    aw_waited <= !rst && m_axi_awvalid && !m_axi_awready;
    w_waited <= !rst && m_axi_wvalid && !m_axi_wready;
    was_holding <= holding;
    aw_before <= {m_axi_awaddr, m_axi_awlen};
    w_before <= {m_axi_wdata[0], m_axi_wstrb[0], m_axi_wlast};
    if (!rst) begin
      bursts <= bursts + begins - finishes;
      if (m_axi_wvalid && m_axi_wready) oldest_left <= m_axi_wlast ? next_len : oldest_left - 1;
      if (begins && bursts == finishes) oldest_left <= m_axi_awlen;
      if (begins) next_len <= m_axi_awlen;
    end
  end

  always @* begin
    if (beat_valid) assume (had_room[4] && beat_offset <= beat_until && beat_until < LIMIT);
    if (!rst) begin
      if (ONLY == "" || ONLY == "aw_stable") assert (!aw_waited || (m_axi_awvalid && aw_before == {m_axi_awaddr, m_axi_awlen}));
      if (ONLY == "" || ONLY == "w_stable")
        assert (!w_waited || (m_axi_wvalid && w_before == {m_axi_wdata[0], m_axi_wstrb[0], m_axi_wlast}));
      if (ONLY == "" || ONLY == "wlast") assert (bursts <= 2 && (!m_axi_wvalid || (bursts != 0 && m_axi_wlast == (oldest_left == 0))));
      if (ONLY == "" || ONLY == "page") assert (!m_axi_awvalid || m_axi_awaddr[11:6] + m_axi_awlen < 4096 / BYTES);
      if (ONLY == "" || ONLY == "in_inbox")
        assert (!m_axi_awvalid || ((m_axi_awaddr - peer_address) & 14'h3FFF) / BYTES + m_axi_awlen < LIMIT / BYTES);
      if (ONLY == "" || ONLY == "has_address") assert (!begins || was_holding);
    end
  end
endmodule
