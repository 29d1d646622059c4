// The master port, for any runs inside an inbox of `LIMIT` bytes and any slave.
module outbox #(parameter logic [127:0] ONLY = "", localparam int LIMIT = 1536, BYTES = 8) (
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
  dataflag_outbox #(.DATA_WIDTH(8 * BYTES), .ADDR_WIDTH(14), .OFFSET_WIDTH(11)) dut (.beat_data({63'd0, beat_bit}), .*);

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
      if (ONLY == "" || ONLY == "page") assert (!m_axi_awvalid || m_axi_awaddr[11:3] + m_axi_awlen < 4096 / BYTES);
      if (ONLY == "" || ONLY == "in_inbox")
        assert (!m_axi_awvalid || ((m_axi_awaddr - peer_address) & 14'h3FFF) / BYTES + m_axi_awlen < LIMIT / BYTES);
      if (ONLY == "" || ONLY == "has_address") assert (!begins || was_holding);
    end
  end

  // Invariants that make those inductive.
  (* hierconn *) wire \dut.bursts.valid ;
  (* hierconn *) wire [3:0] \dut.bursts.newest , \dut.bursts.oldest ;
  (* hierconn *) wire [4:0] \dut.bursts.count ;
  (* hierconn *) wire \dut.beats.valid ;
  (* hierconn *) wire [3:0] \dut.beats.newest , \dut.beats.oldest ;
  (* hierconn *) wire [4:0] \dut.beats.count ;
  (* hierconn *) wire \dut.queued , \dut.queued_kept , \dut.writing , \dut.writing_kept ;
  (* hierconn *) wire [5:0] \dut.queued_len , \dut.writing_left ;
  (* hierconn *) wire [16:0]
      \dut.bursts.entries[0] , \dut.bursts.entries[1] , \dut.bursts.entries[2] , \dut.bursts.entries[3] , 
      \dut.bursts.entries[4] , \dut.bursts.entries[5] , \dut.bursts.entries[6] , \dut.bursts.entries[7] , 
      \dut.bursts.entries[8] , \dut.bursts.entries[9] , \dut.bursts.entries[10] , \dut.bursts.entries[11] , 
      \dut.bursts.entries[12] , \dut.bursts.entries[13] , \dut.bursts.entries[14] , \dut.bursts.entries[15] ;

  if (ONLY == "") begin : g_invariants
    queue bursts_queue (rst, \dut.bursts.valid , \dut.bursts.newest , \dut.bursts.oldest , \dut.bursts.count );
    queue beats (rst, \dut.beats.valid , \dut.beats.newest , \dut.beats.oldest , \dut.beats.count );
    logic [17*16-1:0] entries;
    logic in_queue, in_channel;
    assign entries = {
      \dut.bursts.entries[0] , \dut.bursts.entries[1] , \dut.bursts.entries[2] , \dut.bursts.entries[3] , 
      \dut.bursts.entries[4] , \dut.bursts.entries[5] , \dut.bursts.entries[6] , \dut.bursts.entries[7] , 
      \dut.bursts.entries[8] , \dut.bursts.entries[9] , \dut.bursts.entries[10] , \dut.bursts.entries[11] , 
      \dut.bursts.entries[12] , \dut.bursts.entries[13] , \dut.bursts.entries[14] , \dut.bursts.entries[15] };
    assign in_queue = \dut.queued && \dut.queued_kept && !begins;
    assign in_channel = \dut.writing && \dut.writing_kept ;

    for (genvar i = 0; i < 16; i++) begin : g_entry
      logic [10:0] offset;
      logic [5:0] len;
      logic [3:0] age;
      assign {offset, len} = entries[17*(15-i)+:17];
      assign age = i - \dut.bursts.oldest ;
      always @* if (!rst && age < \dut.bursts.count ) assert (offset < LIMIT && offset[8:3] + len < 64);
    end

    always @*
      if (!rst) begin
        assert (peer_address[8:0] == 0 && bursts == 0 + in_queue + in_channel);
        if (begins) assert (\dut.queued && \dut.queued_kept && m_axi_awlen == \dut.queued_len );
        if (in_channel) assert (oldest_left == \dut.writing_left && m_axi_wlast == (oldest_left == 0));
        if (in_queue) assert (next_len == \dut.queued_len && (in_channel || oldest_left == next_len));
      end
  end
endmodule
