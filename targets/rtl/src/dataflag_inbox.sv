// The inbox: block RAM behind an AXI4 slave port, which the core's own parts share.
//
// Writes land in the order of their beats, one a cycle, and each is shown on `write_*` as it does.
// Reads over AXI are for debuggers, and take three cycles a beat. A burst of several beats that is
// not INCR gets SLVERR, and writes nothing.
module dataflag_inbox #(
    parameter  int DATA_WIDTH = 64,
    parameter  int ID_WIDTH = 4,
    parameter  int OFFSET_WIDTH = 13,
    localparam int BYTES = DATA_WIDTH / 8
) (
    input logic clk,
    input logic rst,
    input logic serving,  // until this is high, AXI requests wait

    input  logic [    ID_WIDTH-1:0] s_axi_awid,
    input  logic [OFFSET_WIDTH-1:0] s_axi_awaddr,
    input  logic [             7:0] s_axi_awlen,
    input  logic [             2:0] s_axi_awsize,
    input  logic [             1:0] s_axi_awburst,
    input  logic                    s_axi_awvalid,
    output logic                    s_axi_awready,
    input  logic [  DATA_WIDTH-1:0] s_axi_wdata,
    input  logic [       BYTES-1:0] s_axi_wstrb,
    input  logic                    s_axi_wlast,
    input  logic                    s_axi_wvalid,
    output logic                    s_axi_wready,
    output logic [    ID_WIDTH-1:0] s_axi_bid,
    output logic [             1:0] s_axi_bresp,
    output logic                    s_axi_bvalid,
    input  logic                    s_axi_bready,
    input  logic [    ID_WIDTH-1:0] s_axi_arid,
    input  logic [OFFSET_WIDTH-1:0] s_axi_araddr,
    input  logic [             7:0] s_axi_arlen,
    input  logic [             2:0] s_axi_arsize,
    input  logic [             1:0] s_axi_arburst,
    input  logic                    s_axi_arvalid,
    output logic                    s_axi_arready,
    output logic [    ID_WIDTH-1:0] s_axi_rid,
    output logic [  DATA_WIDTH-1:0] s_axi_rdata,
    output logic [             1:0] s_axi_rresp,
    output logic                    s_axi_rlast,
    output logic                    s_axi_rvalid,
    input  logic                    s_axi_rready,

    // Single words. A store always succeeds. A load is answered two cycles later, or must be repeated.
    input  logic                    word_store,
    input  logic                    word_load,
    input  logic [OFFSET_WIDTH-1:0] word_offset,
    input  logic [            31:0] word_stored,
    output logic                    word_valid,
    output logic [            31:0] word_loaded,

    // Whole beats of one word, for scrubbing.
    input  logic                    fill_valid,
    output logic                    fill_ready,
    input  logic [OFFSET_WIDTH-1:0] fill_offset,
    input  logic [            31:0] fill_word,

    // The decoder's reads. The data follows two cycles after `read_ready`.
    output logic                    read_ready,
    input  logic [OFFSET_WIDTH-1:0] read_offset,
    output logic [  DATA_WIDTH-1:0] read_data,
    output logic                    read_clean,   // low if a write to the same beat spoilt it

    // The write that lands at the end of this cycle, from any source.
    output logic [       BYTES-1:0] write_strobe,
    output logic [OFFSET_WIDTH-1:0] write_offset,
    output logic [  DATA_WIDTH-1:0] write_data,
    output logic                    write_from_bus
);
  localparam int SHIFT = $clog2(BYTES);
  localparam logic [1:0] INCR = 2'b01;

  // An address in the next transfer of a burst.
  function automatic logic [OFFSET_WIDTH-1:0] following(input logic [OFFSET_WIDTH-1:0] offset, input logic [2:0] size);
    following = offset + (OFFSET_WIDTH'(1) << size & OFFSET_WIDTH'(2 * BYTES - 1));
  endfunction

  // Writes. Addresses queue, so that one burst follows another with no gap.
  logic aw_valid, aw_refused, aw_take, writing, w_refused, w_beat, b_room, b_refused;
  logic [ID_WIDTH-1:0] aw_id, w_id;
  logic [OFFSET_WIDTH-1:0] aw_offset, w_offset;
  logic [2:0] aw_size, w_size;

  dataflag_fifo #(.WIDTH(ID_WIDTH + OFFSET_WIDTH + 4)) addresses (
      .clk, .rst,
      .room(s_axi_awready),
      .push(s_axi_awvalid && s_axi_awready),
      .push_data({s_axi_awid, s_axi_awaddr, s_axi_awsize, s_axi_awburst != INCR && s_axi_awlen != 0}),
      .valid(aw_valid),
      .pop(aw_take),
      .data({aw_id, aw_offset, aw_size, aw_refused})
  );

  dataflag_fifo #(.WIDTH(ID_WIDTH + 1)) responses (
      .clk, .rst,
      .room(b_room),
      .push(w_beat && s_axi_wlast),
      .push_data({w_id, w_refused}),
      .valid(s_axi_bvalid),
      .pop(s_axi_bvalid && s_axi_bready),
      .data({s_axi_bid, b_refused})
  );

  assign s_axi_bresp = {b_refused, 1'b0};
  assign s_axi_wready = writing && serving && b_room && !word_store && !fill_valid;
  assign w_beat = s_axi_wvalid && s_axi_wready;
  assign aw_take = aw_valid && (!writing || (w_beat && s_axi_wlast));
  assign fill_ready = !word_store;

  always_ff @(posedge clk) begin
    if (w_beat) begin
      w_offset <= following(w_offset, w_size);
      writing  <= !s_axi_wlast;
    end
    if (aw_take) begin
      writing <= 1;
      w_id <= aw_id;
      w_offset <= aw_offset;
      w_size <= aw_size;
      w_refused <= aw_refused;
    end
    if (rst) writing <= 0;
  end

  always_ff @(posedge clk) begin
    write_from_bus <= w_beat;
    if (word_store) begin
      write_strobe <= BYTES'(4'hF) << (word_offset[SHIFT-1:0] & ~(SHIFT'(3)));
      write_offset <= word_offset & ~(OFFSET_WIDTH'(BYTES - 1));
      write_data   <= {(BYTES / 4) {word_stored}};
    end else if (fill_valid) begin
      write_strobe <= '1;
      write_offset <= fill_offset & ~(OFFSET_WIDTH'(BYTES - 1));
      write_data   <= {(BYTES / 4) {fill_word}};
    end else begin
      write_strobe <= w_beat && !w_refused ? s_axi_wstrb : '0;
      write_offset <= w_offset & ~(OFFSET_WIDTH'(BYTES - 1));
      write_data   <= s_axi_wdata;
    end
  end

  // Reads. The bus goes first, then single words, then the decoder.
  logic reading, r_request, r_pending, r_refused, word_pending, collided;
  logic [OFFSET_WIDTH-1:0] r_offset;
  logic [OFFSET_WIDTH-SHIFT-1:0] read_index;
  logic [DATA_WIDTH-1:0] ram_data;
  logic [7:0] r_left;
  logic [2:0] r_size;

  assign read_index = (OFFSET_WIDTH - SHIFT)'((r_request ? r_offset : word_load ? word_offset : read_offset) >> SHIFT);
  assign read_ready = !r_request && !word_load;
  assign word_loaded = read_data[32*((32'(word_offset)%BYTES)/4)+:32];
  assign s_axi_arready = serving && !reading;
  assign s_axi_rlast = r_left == 0;
  assign s_axi_rresp = {r_refused, 1'b0};

  dataflag_ram #(.WIDTH(DATA_WIDTH), .INDEX_WIDTH(OFFSET_WIDTH - SHIFT), .LANES(BYTES)) ram (
      .clk,
      .write_lanes(write_strobe),
      .write_index(write_offset[OFFSET_WIDTH-1:SHIFT]),
      .write_data,
      .read_index,
      .read_data(ram_data)
  );

  always_ff @(posedge clk) begin
    collided <= write_strobe != 0 && write_offset[OFFSET_WIDTH-1:SHIFT] == read_index;
    read_data <= ram_data;
    read_clean <= !collided;
    word_pending <= word_load && !r_request;
    word_valid <= word_pending && !collided;

    r_pending <= r_request;
    r_request <= r_pending && collided;
    if (r_pending) begin
      s_axi_rdata  <= ram_data;
      s_axi_rvalid <= !collided;
    end
    if (s_axi_rvalid && s_axi_rready) begin
      s_axi_rvalid <= 0;
      reading <= !s_axi_rlast;
      r_request <= !s_axi_rlast;
      r_offset <= following(r_offset, r_size);
      r_left <= r_left - 1;
    end
    if (s_axi_arvalid && s_axi_arready) begin
      reading <= 1;
      r_request <= 1;
      s_axi_rid <= s_axi_arid;
      r_offset <= s_axi_araddr;
      r_left <= s_axi_arlen;
      r_size <= s_axi_arsize;
      r_refused <= s_axi_arburst != INCR && s_axi_arlen != 0;
    end
    if (rst) begin
      reading <= 0;
      r_request <= 0;
      r_pending <= 0;
      s_axi_rvalid <= 0;
    end
  end
endmodule
