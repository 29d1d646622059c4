// The slave port, for any master and whatever the core's own parts do meanwhile.
module inbox #(parameter logic [127:0] ONLY = "") (
    input logic clk, serving, word_store, word_load, fill_valid,
    input logic s_axi_awid, s_axi_awvalid, s_axi_wlast, s_axi_wvalid, s_axi_bready, s_axi_arid, s_axi_arvalid, s_axi_rready,
    input logic [3:0] s_axi_awaddr, s_axi_araddr, word_offset, fill_offset, read_offset, s_axi_wstrb,
    input logic [7:0] s_axi_awlen, s_axi_arlen,
    input logic [2:0] s_axi_awsize, s_axi_arsize,
    input logic [1:0] s_axi_awburst, s_axi_arburst,
    input logic [31:0] s_axi_wdata, word_stored, fill_word
);
  logic rst = 1;
  logic s_axi_awready, s_axi_wready, s_axi_bid, s_axi_bvalid, s_axi_arready, s_axi_rid, s_axi_rlast, s_axi_rvalid;
  logic word_valid, fill_ready, read_ready, read_clean, write_from_bus;
  logic [1:0] s_axi_bresp, s_axi_rresp;
  logic [3:0] write_strobe, write_offset;
  logic [31:0] s_axi_rdata, word_loaded, read_data, write_data;

  dataflag_inbox #(.DATA_WIDTH(32), .ID_WIDTH(1), .OFFSET_WIDTH(4)) dut (.*);

  logic b_waited = 0, r_waited = 0, reading = 0, read_id;
  logic [2:0] b_before;
  logic [35:0] r_before;
  logic [7:0] read_left;
  // Addresses whose last beat has not come, and last beats that have no response.
  logic [4:0] addressed = 0, written = 0;
  logic ends;
  assign ends = s_axi_wvalid && s_axi_wready && s_axi_wlast;

  always @(posedge clk) begin
    rst <= 0;
    b_before <= {s_axi_bid, s_axi_bresp};
    r_before <= {s_axi_rid, s_axi_rresp, s_axi_rlast, s_axi_rdata};
    if (!rst) begin
      b_waited <= s_axi_bvalid && !s_axi_bready;
      r_waited <= s_axi_rvalid && !s_axi_rready;
      addressed <= addressed + (s_axi_awvalid && s_axi_awready) - ends;
      written <= written + ends - (s_axi_bvalid && s_axi_bready);
      if (s_axi_rvalid && s_axi_rready) begin
        read_left <= read_left - 1;
        reading <= read_left != 0;
      end
      if (s_axi_arvalid && s_axi_arready) begin
        reading <= 1;
        read_left <= s_axi_arlen;
        read_id <= s_axi_arid;
      end
    end
  end

  always @*
    if (!rst) begin
      if (ONLY == "" || ONLY == "b_stable") assert (!b_waited || (s_axi_bvalid && b_before == {s_axi_bid, s_axi_bresp}));
      if (ONLY == "" || ONLY == "b_follows") assert (s_axi_bvalid == (written != 0) && (!ends || addressed != 0));
      if (ONLY == "" || ONLY == "r_stable")
        assert (!r_waited || (s_axi_rvalid && r_before == {s_axi_rid, s_axi_rresp, s_axi_rlast, s_axi_rdata}));
      if (ONLY == "" || ONLY == "r_follows")
        assert (!s_axi_rvalid || (reading && s_axi_rid == read_id && s_axi_rlast == (read_left == 0)));
    end

  // Invariants that make those inductive.
  (* hierconn *) wire \dut.addresses.valid ;
  (* hierconn *) wire [3:0] \dut.addresses.newest , \dut.addresses.oldest ;
  (* hierconn *) wire [4:0] \dut.addresses.count ;
  (* hierconn *) wire \dut.responses.valid ;
  (* hierconn *) wire [3:0] \dut.responses.newest , \dut.responses.oldest ;
  (* hierconn *) wire [4:0] \dut.responses.count ;
  (* hierconn *) wire \dut.writing , \dut.reading , \dut.r_request , \dut.r_pending ;
  (* hierconn *) wire [7:0] \dut.r_left ;

  if (ONLY == "") begin : g_invariants
    queue addresses (rst, \dut.addresses.valid , \dut.addresses.newest , \dut.addresses.oldest , \dut.addresses.count );
    queue responses (rst, \dut.responses.valid , \dut.responses.newest , \dut.responses.oldest , \dut.responses.count );
    always @*
      if (!rst) begin
        assert (addressed == \dut.addresses.count + \dut.writing && written == \dut.responses.count );
        assert (reading == \dut.reading && 0 + \dut.r_request + \dut.r_pending + s_axi_rvalid == reading);
        if (reading) assert (read_left == \dut.r_left && read_id == s_axi_rid);
      end
  end
endmodule
