// Turns the message in one slot into an AXI4-Stream frame, and hands on each beat once it is proven.
//
// It reads the body a beat a cycle, and the protocol's proof module judges each beat as it was in the
// cycle of that read. At the first beat that is not proven it goes back, and sleeps until a write
// may have brought the proof. A number after a name is the cycles since the read.
module dataflag_decoder #(
    parameter logic [63:0] PROTOCOL = "line",
    parameter int DATA_WIDTH = 64,
    parameter int SLOTS = 4,
    parameter int SLOT_SIZE = 1536,
    localparam int BYTES = DATA_WIDTH / 8,
    localparam int OFFSET_WIDTH = dataflag_layout::offset_width(PROTOCOL, SLOTS, SLOT_SIZE)
) (
    input logic clk,
    input logic rst,

    // The slot. Set it a cycle before `open` rises. If `open` falls before `done`, the frame is cut.
    input  logic                    open,
    input  logic [OFFSET_WIDTH-1:0] body,
    input  logic [OFFSET_WIDTH-1:0] head,
    input  logic [            31:0] epoch,
    input  logic [             7:0] guarantees,  // of the direction, as in a terms word
    output logic                    done,        // the whole message has been read
    output logic [OFFSET_WIDTH-1:0] beat,        // the next beat to hand on; with `done`, the last one
    output logic                    corrupt,     // its length is above the slot size
    output logic                    waiting,     // nothing more can be read until the peer writes
    output logic                    empty,       // no frame is under way or queued

    // The inbox's RAM, with the timing of `dataflag_inbox`.
    input  logic [       BYTES-1:0] write_strobe,
    input  logic [OFFSET_WIDTH-1:0] write_offset,
    input  logic [  DATA_WIDTH-1:0] write_data,
    input  logic                    read_ready,
    output logic [OFFSET_WIDTH-1:0] read_offset,
    input  logic [  DATA_WIDTH-1:0] read_data,
    input  logic                    read_clean,

    output logic [DATA_WIDTH-1:0] m_axis_tdata,
    output logic [     BYTES-1:0] m_axis_tkeep,
    output logic                  m_axis_tlast,
    output logic                  m_axis_tuser,   // with `tlast`: the frame was cut
    output logic                  m_axis_tvalid,
    input  logic                  m_axis_tready
);
  localparam int LEFT_WIDTH = $clog2(SLOT_SIZE + 128);
  localparam logic [OFFSET_WIDTH-1:0] BEATS = ~(OFFSET_WIDTH'(BYTES - 1));
  // In `ll`, the length is the first word of payload.
  localparam int PREFIX = PROTOCOL == dataflag_layout::LL ? 4 : 0;
  // At 32 bits, every other beat of `ll` is only a flag, which the proof module has a copy of.
  localparam int STEP = PROTOCOL == dataflag_layout::LL && BYTES == 4 ? 8 : BYTES;

  logic fetching, retry, started, piece_room;
  logic valid1, valid2, valid3, clean3, too_long3;
  logic [OFFSET_WIDTH-1:0] ahead;  // the next beat to read
  logic [LEFT_WIDTH-1:0] left;     // the payload from `beat` on
  logic [6:0] size;                // the most payload that `beat` holds

  // From the proof module.
  logic wake;                      // a proof may have arrived
  logic proving;                   // it needs no write to go on, and may be reading at `proof_offset`
  logic [OFFSET_WIDTH-1:0] proof_offset;
  logic [31:0] length2;
  logic length_proven3, proven3;
  logic [DATA_WIDTH-1:0] payload3;

  if (PROTOCOL == dataflag_layout::CHECKSUM) begin : g_checksum
    dataflag_checksum_proof #(.DATA_WIDTH(DATA_WIDTH), .SLOTS(SLOTS), .SLOT_SIZE(SLOT_SIZE)) proof (.*);
  end else begin : g_direct
    assign proving = 0;
    assign proof_offset = 0;
    if (PROTOCOL == dataflag_layout::SENTINEL) begin : g_sentinel
      dataflag_sentinel_proof #(.DATA_WIDTH(DATA_WIDTH), .SLOTS(SLOTS), .SLOT_SIZE(SLOT_SIZE)) proof (.*);
    end else if (PROTOCOL == dataflag_layout::SIGNAL) begin : g_signal
      dataflag_signal_proof #(.DATA_WIDTH(DATA_WIDTH), .SLOTS(SLOTS), .SLOT_SIZE(SLOT_SIZE)) proof (.*);
    end else if (dataflag_layout::block_size(PROTOCOL) != 0) begin : g_flagged
      dataflag_flagged_proof #(
          .PROTOCOL(PROTOCOL), .DATA_WIDTH(DATA_WIDTH), .SLOTS(SLOTS), .SLOT_SIZE(SLOT_SIZE)
      ) proof (.*);
    end else begin : g_unknown
      PROTOCOL_must_be_ll_line_ll128_tff_sentinel_checksum_or_signal error ();
    end
  end

  logic bad_length, accept, last;

  assign read_offset = proving ? proof_offset : ahead;
  assign bad_length = !started && too_long3;
  assign accept = open && valid3 && clean3 && proven3 && !bad_length;
  assign last = left[LEFT_WIDTH-1:7] == 0 && left[6:0] <= size;
  assign waiting = open && !fetching && !retry && !wake && !proving && !done;

  always_ff @(posedge clk) begin
    valid1 <= fetching && piece_room && read_ready && !proving;
    valid2 <= valid1;
    valid3 <= valid2;
    clean3 <= read_clean;
    too_long3 <= length2 > SLOT_SIZE;
    if (fetching && piece_room && read_ready && !proving) ahead <= (ahead + OFFSET_WIDTH'(STEP)) & BEATS;
    if (!started) left <= LEFT_WIDTH'(length2) + LEFT_WIDTH'(PREFIX);

    if (wake || (valid3 && !clean3)) retry <= 1;
    if (!fetching) begin
      ahead <= beat;
      if (!done && !corrupt && (retry || wake)) begin
        fetching <= 1;
        retry <= 0;
      end
    end

    if (accept) begin
      started <= !last;
      done <= last;
      left <= left - LEFT_WIDTH'(size);
      size <= dataflag_layout::beat_payload(PROTOCOL, BYTES, beat[8:0] + 9'(STEP));
      if (!last) beat <= (beat + OFFSET_WIDTH'(STEP)) & BEATS;
    end
    if (valid3 && clean3 && length_proven3 && bad_length) corrupt <= 1;
    if ((valid3 && (!accept || last)) || !open || rst) begin
      fetching <= 0;
      valid1 <= 0;
      valid2 <= 0;
      valid3 <= 0;
    end
    if (!open || rst) begin
      beat <= body & BEATS;
      size <= dataflag_layout::beat_payload(PROTOCOL, BYTES, 9'd0);
      retry <= 1;
      started <= 0;
      done <= 0;
      corrupt <= 0;
    end
  end

  logic piece_valid, piece_last, piece_cut, packer_empty;
  logic [DATA_WIDTH-1:0] piece_data;
  logic [6:0] piece_size;

  assign empty = packer_empty && !started;

  always_ff @(posedge clk) begin
    piece_valid <= (accept || (started && !open)) && !rst;
    piece_data <= started ? payload3 : payload3 >> 8 * PREFIX;
    piece_size <= !open ? 7'd0 : (last ? left[6:0] : size) - (started ? 7'd0 : 7'(PREFIX));
    piece_last <= last || !open;
    piece_cut <= !open;
  end

  dataflag_packer #(.DATA_WIDTH(DATA_WIDTH), .GRANULE(dataflag_layout::granule(PROTOCOL, BYTES))) packer (
      .empty(packer_empty), .*
  );

  // No protocol needs all of these.
  logic unused;
  assign unused = ^{head, epoch, guarantees};
endmodule
