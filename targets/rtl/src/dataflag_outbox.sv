// The AXI4 write-only master, which turns runs of words into bursts to the peer's inbox.
//
// A run is consecutive beats from one word to another. It is cut at every multiple of 512 B, and the
// peer's inbox is aligned to that, so no burst crosses 4 KiB or splits a block. Strobes have no
// holes. All bursts have one ID and are not bufferable, so `idle` is a fence. It writes a beat a
// cycle, and a burst every other cycle.
module dataflag_outbox #(
    parameter  int DATA_WIDTH = 64,
    parameter  int ADDR_WIDTH = 64,
    parameter  int OFFSET_WIDTH = 13,
    localparam int BYTES = DATA_WIDTH / 8
) (
    input logic clk,
    input logic rst,

    input logic                  holding,       // while this is low, runs are discarded
    input logic [ADDR_WIDTH-1:0] peer_address,

    output logic                    beat_room,    // a beat may follow each of its cycles, up to four cycles later
    input  logic                    beat_valid,
    input  logic [OFFSET_WIDTH-1:0] beat_offset,  // of the beat's first word that is written
    input  logic [OFFSET_WIDTH-1:0] beat_until,   // of the run's last word
    input  logic [  DATA_WIDTH-1:0] beat_data,

    output logic idle,  // every beat before this cycle has been written and answered

    output logic [ADDR_WIDTH-1:0] m_axi_awaddr,
    output logic [           7:0] m_axi_awlen,
    output logic                  m_axi_awvalid,
    input  logic                  m_axi_awready,
    output logic [DATA_WIDTH-1:0] m_axi_wdata,
    output logic [     BYTES-1:0] m_axi_wstrb,
    output logic                  m_axi_wlast,
    output logic                  m_axi_wvalid,
    input  logic                  m_axi_wready,
    input  logic                  m_axi_bvalid    // responses are always accepted
);
  localparam int SHIFT = $clog2(BYTES);
  localparam int WORDS = BYTES / 4;
  localparam int PAGE = $clog2(dataflag_wire::ADDRESS_ALIGNMENT);
  localparam int LEN_WIDTH = PAGE - SHIFT;

  // Cut the run into bursts.
  logic valid, in_burst, in_last_page, ends_run;
  logic [OFFSET_WIDTH-1:0] offset, run_end;
  logic [DATA_WIDTH-1:0] data;
  logic [LEN_WIDTH-1:0] beats_left;
  logic [WORDS-1:0] words;

  assign in_last_page = offset[OFFSET_WIDTH-1:PAGE] == run_end[OFFSET_WIDTH-1:PAGE];
  assign beats_left = (in_last_page ? run_end[PAGE-1:SHIFT] : '1) - offset[PAGE-1:SHIFT];
  assign ends_run = in_last_page && offset[PAGE-1:SHIFT] == run_end[PAGE-1:SHIFT];

  for (genvar word = 0; word < WORDS; word++) begin : g_word
    assign words[word] = (32'(offset) % BYTES) / 4 < word + 1 && !(ends_run && (32'(run_end) % BYTES) / 4 + 1 <= word);
  end

  always_ff @(posedge clk) begin
    valid <= beat_valid && !rst;
    offset <= beat_offset & ~(OFFSET_WIDTH'(3));
    run_end <= beat_until;
    data <= beat_data;
    if (valid) in_burst <= !ends_run && offset[PAGE-1:SHIFT] != '1;
    if (rst) in_burst <= 0;
  end

  // Addresses and data queue apart, so that an address can go out while the burst before it is written.
  logic burst_room, burst_valid, launch, data_room, data_valid, data_taken;
  logic [OFFSET_WIDTH-1:0] burst_offset;
  logic [LEN_WIDTH-1:0] burst_len;
  logic [WORDS-1:0] data_words;

  dataflag_fifo #(.WIDTH(OFFSET_WIDTH + LEN_WIDTH), .SLACK(5)) bursts (
      .clk, .rst,
      .room(burst_room),
      .push(valid && !in_burst),
      .push_data({offset, beats_left}),
      .valid(burst_valid),
      .pop(launch),
      .data({burst_offset, burst_len})
  );

  dataflag_fifo #(.WIDTH(WORDS + DATA_WIDTH), .SLACK(5)) beats (
      .clk, .rst,
      .room(data_room),
      .push(valid),
      .push_data({words, data}),
      .valid(data_valid),
      .pop(data_taken),
      .data({data_words, m_axi_wdata})
  );

  for (genvar lane = 0; lane < BYTES; lane++) begin : g_lane
    assign m_axi_wstrb[lane] = data_words[lane/4];
  end

  // A launched burst is `queued` until the data channel is `writing` it.
  logic queued, queued_kept, writing, writing_kept, counted;
  logic [LEN_WIDTH-1:0] queued_len, writing_left;
  logic [7:0] unanswered;

  assign beat_room = burst_room && data_room;
  assign launch = burst_valid && !queued && !m_axi_awvalid && !unanswered[7];
  assign m_axi_wvalid = writing && writing_kept && data_valid;
  assign data_taken = writing && data_valid && (m_axi_wready || !writing_kept);
  assign counted = launch && holding;
  assign idle = !valid && !burst_valid && !queued && !writing && unanswered == 0;

  always_ff @(posedge clk) begin
    if (m_axi_awready) m_axi_awvalid <= 0;
    if (data_taken) begin
      writing_left <= writing_left - 1;
      m_axi_wlast  <= writing_left == 1;
    end
    if (!writing || (data_taken && m_axi_wlast)) begin
      queued <= 0;
      writing <= queued;
      writing_kept <= queued_kept;
      writing_left <= queued_len;
      m_axi_wlast <= queued_len == 0;
    end
    if (launch) begin
      m_axi_awvalid <= holding;
      m_axi_awaddr <= {peer_address[ADDR_WIDTH-1:PAGE], PAGE'(0)} + ADDR_WIDTH'(burst_offset);
      m_axi_awlen <= 8'(burst_len);
      queued <= 1;
      queued_kept <= holding;
      queued_len <= burst_len;
    end
    if (counted != m_axi_bvalid) unanswered <= unanswered + (counted ? 8'd1 : -8'd1);
    if (rst) begin
      m_axi_awvalid <= 0;
      queued <= 0;
      writing <= 0;
      unanswered <= 0;
    end
  end

  logic unused;
  assign unused = ^peer_address[PAGE-1:0];
endmodule
