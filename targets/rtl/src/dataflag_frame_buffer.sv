// Holds two frames of an AXI4-Stream, so that each one's length is known before any of it is sent.
//
// One is filled while the other is read, each at a beat a cycle. A frame is dropped whole if it is
// longer than `SLOT_SIZE`, if `tkeep` has a hole, if it ends with `tuser`, or if it starts while
// `accepting` is low.
module dataflag_frame_buffer #(
    parameter  int DATA_WIDTH = 64,
    parameter  int SLOT_SIZE = 1536,
    parameter  int GRANULE = 8,  // reads start at any multiple of this
    localparam int BYTES = DATA_WIDTH / 8,
    localparam int LENGTH_WIDTH = $clog2(SLOT_SIZE + 128)
) (
    input  logic clk,
    input  logic rst,
    input  logic accepting,
    input  logic flush,    // drops the frames that it holds, and the one that is coming in
    output logic dropped,  // for one cycle: a frame from the stream was not kept
    output logic empty,    // it holds no frame, whole or in part

    input  logic [DATA_WIDTH-1:0] s_axis_tdata,
    input  logic [     BYTES-1:0] s_axis_tkeep,
    input  logic                  s_axis_tlast,
    input  logic                  s_axis_tuser,
    input  logic                  s_axis_tvalid,
    output logic                  s_axis_tready,
    input  logic                  mark,           // with a beat: sets its frame's `frame_marked`

    // The oldest frame. `read_data` follows `read_position` by two cycles.
    output logic                    frame_valid,
    output logic [LENGTH_WIDTH-1:0] frame_length,
    output logic                    frame_marked,
    input  logic                    frame_done,
    input  logic [  LENGTH_WIDTH:0] read_position,
    output logic [  DATA_WIDTH-1:0] read_data
);
  localparam int SHIFT = $clog2(BYTES);
  localparam int INDEX_WIDTH = SLOT_SIZE > 2 * BYTES ? $clog2(SLOT_SIZE) - SHIFT : 1;
  localparam int BANKS = BYTES / GRANULE;
  localparam int BITS = 8 * GRANULE;

  // The number of bytes of a beat whose `tkeep` has no hole.
  function automatic logic [6:0] kept(input logic [BYTES-1:0] keep);
    kept = 0;
    for (int i = 0; i < BYTES; i++) if (keep[i]) kept = 7'(i + 1);
  endfunction

  // The stream's beat, a cycle later.
  logic valid, last, bad, marked, filling;
  logic [DATA_WIDTH-1:0] data;
  logic [6:0] size;

  // The frame that is coming in.
  logic in_frame, doomed, any_marked, keeps;
  logic [LENGTH_WIDTH-1:0] received, length;

  // The frame that waits behind the oldest.
  logic next_valid, next_marked, oldest;
  logic [LENGTH_WIDTH-1:0] next_length;

  assign s_axis_tready = !(frame_valid && next_valid) && !(valid && last);
  assign length = received | LENGTH_WIDTH'(size) & LENGTH_WIDTH'(BYTES - 1);
  assign keeps = !doomed && !bad && !flush
      && (size == 0 || $signed(32'(received)) < SLOT_SIZE / BYTES * BYTES
          || (32'(received) == SLOT_SIZE / BYTES * BYTES && 32'(size) <= SLOT_SIZE % BYTES));
  assign empty = !frame_valid && !next_valid && !in_frame && !valid;

  always_ff @(posedge clk) begin
    valid <= s_axis_tvalid && s_axis_tready;
    data <= s_axis_tdata;
    last <= s_axis_tlast;
    size <= kept(s_axis_tkeep);
    marked <= mark;
    bad <= (!accepting && !in_frame && !valid)
        || (s_axis_tlast ? s_axis_tuser || (s_axis_tkeep >> 1 & ~s_axis_tkeep) != 0 : !(&s_axis_tkeep));
    dropped <= valid && last && !keeps;

    if (frame_done) begin
      frame_valid <= 0;
      oldest <= !oldest;
    end
    if (next_valid && !frame_valid) begin
      frame_valid <= 1;
      frame_length <= next_length;
      frame_marked <= next_marked;
      next_valid <= 0;
    end

    if (flush && in_frame) doomed <= 1;
    if (valid && !last) begin
      in_frame <= 1;
      doomed <= !keeps;
      any_marked <= any_marked || marked;
      if (keeps) received <= (received + LENGTH_WIDTH'(BYTES)) & ~(LENGTH_WIDTH'(BYTES - 1));
    end
    if (valid && last && keeps) begin
      next_valid <= 1;
      next_length <= length + (size[SHIFT] ? LENGTH_WIDTH'(BYTES) : '0);
      next_marked <= any_marked || marked;
      filling <= !filling;
    end
    if ((valid && last) || rst) begin
      in_frame <= 0;
      doomed <= 0;
      any_marked <= 0;
      received <= 0;
    end
    if (flush || rst) begin
      frame_valid <= 0;
      next_valid <= 0;
      filling <= 0;
      oldest <= 0;
    end
    if (rst) begin
      valid   <= 0;
      dropped <= 0;
    end
  end

  // Each granule of a beat has a RAM of its own, so that one read can span two beats.
  logic [DATA_WIDTH-1:0] banked1, banked2;
  logic [SHIFT-1:0] position1, position2;

  for (genvar bank = 0; bank < BANKS; bank++) begin : g_bank
    logic [INDEX_WIDTH-1:0] read_beat;
    assign read_beat = INDEX_WIDTH'((32'(read_position) + (BANKS - 1 - bank) * GRANULE) >> SHIFT);
    dataflag_ram #(.WIDTH(BITS), .INDEX_WIDTH(INDEX_WIDTH + 1)) ram (
        .clk,
        .write_lanes(valid && size != 0),
        .write_index({filling, received[SHIFT+:INDEX_WIDTH]}),
        .write_data(data[bank*BITS+:BITS]),
        .read_index({oldest, read_beat}),
        .read_data(banked1[bank*BITS+:BITS])
    );
    assign read_data[bank*BITS+:BITS] = banked2[BITS*((bank+32'(position2)/GRANULE)%BANKS)+:BITS];
  end

  always_ff @(posedge clk) begin
    banked2 <= banked1;
    position1 <= read_position[SHIFT-1:0];
    position2 <= position1;
  end

  // One bank needs no rotation.
  logic unused;
  assign unused = ^position2;
endmodule
