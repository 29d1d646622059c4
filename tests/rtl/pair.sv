// Two cores, joined by paths that delay each write and its response. Side a sends one message of each
// size on an idle link, and then a stream. It prints the cycle of each event for measure.py.
module pair #(
    parameter logic [63:0] PROTOCOL = "line",
    parameter logic [63:0] ORDER = "ordered",
    parameter int DATA_WIDTH = 64,
    parameter int SLOT_SIZE = 8192,
    parameter int FLIGHT = 31,   // cycles from one core's master port to the other's slave port
    parameter int RESPONSE = 63  // cycles from a burst's last beat to its response
);
  localparam int BYTES = DATA_WIDTH / 8;

  logic clk = 0, rst = 1;
  int now = 0;
  always #4 clk = !clk;
  always @(posedge clk) now <= now + 1;

  logic [BYTES-1:0] tkeep;
  logic tlast, tvalid = 0;
  int received = 0;

  // Each side's writes as they reach the other, and its own slave port's readiness.
  wire [31:0] far_awaddr[2];
  wire [7:0] far_awlen[2];
  wire [DATA_WIDTH-1:0] far_wdata[2];
  wire [BYTES-1:0] far_wstrb[2];
  wire [1:0] far_awvalid, far_wlast, far_wvalid, awready, wready;

  for (genvar side = 0; side < 2; side++) begin : g_side
    localparam int OWN = side, PEER = 1 - side;
    wire [31:0] awaddr;
    wire [7:0] awlen;
    wire [DATA_WIDTH-1:0] wdata;
    wire [BYTES-1:0] wstrb;
    wire awvalid, wlast, wvalid, bvalid;
    wire up, tready, out_valid, out_last;

    dataflag_core #(
        .PROTOCOL(PROTOCOL), .DATA_WIDTH(DATA_WIDTH), .SLOTS(3), .SLOT_SIZE(SLOT_SIZE), .SIDE(OWN == 0 ? "a" : "b"),
        .OUT_ORDER(ORDER), .IN_ORDER(ORDER), .PEER_ADDRESS(64'd0), .ADDR_WIDTH(32)
    ) core (
        .clk, .rst, .up, .close(1'b0), .abort(1'b0), .abort_code(8'd0), .irq_ack(1'b1),
        .s_axi_awid(4'd0), .s_axi_awsize(3'($clog2(BYTES))), .s_axi_awburst(2'b01), .s_axi_bready(1'b1),
        .s_axi_awaddr(far_awaddr[PEER]), .s_axi_awlen(far_awlen[PEER]),
        .s_axi_awvalid(far_awvalid[PEER]), .s_axi_awready(awready[OWN]),
        .s_axi_wdata(far_wdata[PEER]), .s_axi_wstrb(far_wstrb[PEER]),
        .s_axi_wlast(far_wlast[PEER]), .s_axi_wvalid(far_wvalid[PEER]), .s_axi_wready(wready[OWN]),
        .s_axi_arid(4'd0), .s_axi_araddr(32'd0), .s_axi_arlen(8'd0), .s_axi_arsize(3'd0), .s_axi_arburst(2'b01),
        .s_axi_arvalid(1'b0), .s_axi_rready(1'b1),
        .m_axi_awaddr(awaddr), .m_axi_awlen(awlen), .m_axi_awvalid(awvalid), .m_axi_awready(1'b1),
        .m_axi_wdata(wdata), .m_axi_wstrb(wstrb), .m_axi_wlast(wlast), .m_axi_wvalid(wvalid), .m_axi_wready(1'b1),
        .m_axi_bid(1'b0), .m_axi_bresp(2'b00), .m_axi_bvalid(bvalid),
        .s_axis_tdata({BYTES{8'h11}}), .s_axis_tkeep(tkeep), .s_axis_tlast(tlast), .s_axis_tuser(1'b0),
        .s_axis_tvalid(OWN == 0 && tvalid), .s_axis_tready(tready),
        .m_axis_tvalid(out_valid), .m_axis_tlast(out_last), .m_axis_tready(1'b1)
    );

    delay #(.WIDTH(40), .CYCLES(FLIGHT)) addresses (
        clk, now, awvalid, {awaddr, awlen}, far_awvalid[OWN], awready[PEER], {far_awaddr[OWN], far_awlen[OWN]}
    );
    delay #(.WIDTH(9 * BYTES + 1), .CYCLES(FLIGHT)) beats (
        clk, now, wvalid, {wdata, wstrb, wlast}, far_wvalid[OWN], wready[PEER], {far_wdata[OWN], far_wstrb[OWN], far_wlast[OWN]}
    );
    delay #(.WIDTH(1), .CYCLES(RESPONSE)) responses (clk, now, wvalid && wlast, 1'b0, bvalid, 1'b1, );
  end

  always @(posedge clk) begin
    if (tvalid && g_side[0].tready) $display("in %0d", now);
    if (g_side[0].wvalid) $display("sent %0d", now);
    if (far_wvalid[0] && wready[1]) $display("landed %0d", now);
    if (g_side[1].out_valid) $display("out %0d", now);
    if (g_side[1].wvalid) $display("credit %0d", now);
    if (g_side[1].out_valid && g_side[1].out_last) received <= received + 1;
    if (now == 1000000) $fatal(1, "the link has stalled");
  end

  task automatic send(input int size, input int count);
    int goal, left;
    // Start just after both sequencers have updated their control blocks, which they do every 1024 cycles.
    repeat (200) @(posedge clk);
    while (now % 1024 != 600) @(posedge clk);
    goal = received + count;
    $display("trial %0d %0d", size, count);
    repeat (count)
      for (left = size; left > 0; left = left - BYTES) begin
        tvalid <= 1;
        tlast  <= left <= BYTES;
        tkeep  <= ~({BYTES{1'b1}} << left);
        @(posedge clk);
        while (!g_side[0].tready) @(posedge clk);
      end
    tvalid <= 0;
    wait (received == goal);
    repeat (100) @(posedge clk);
  endtask

  initial begin
    repeat (4) @(posedge clk);
    rst <= 0;
    wait (g_side[0].up && g_side[1].up);
    send(8, 1);
    send(56, 1);
    send(480, 1);
    send(1500, 1);
    send(4096, 1);
    send(SLOT_SIZE, 6);
    $finish;
  end
endmodule

// A queue that never refuses, and offers each entry `CYCLES` after it came.
module delay #(parameter int WIDTH = 1, CYCLES = 1) (
    input  logic             clk,
    input  logic [     31:0] now,
    input  logic             in_valid,
    input  logic [WIDTH-1:0] in_data,
    output logic             out_valid,
    input  logic             out_ready,
    output logic [WIDTH-1:0] out_data
);
  logic [WIDTH-1:0] entries[4096];
  logic [31:0] due[4096];
  logic [11:0] newest = 0, oldest = 0;

  assign out_valid = newest != oldest && now >= due[oldest];
  assign out_data  = entries[oldest];

  always @(posedge clk) begin
    if (in_valid) begin
      entries[newest] <= in_data;
      due[newest] <= now + CYCLES;
      newest <= newest + 1;
    end
    if (out_valid && out_ready) oldest <= oldest + 1;
  end
endmodule
