// The geometry of an inbox, and the format's small rules, as functions. All sizes are in bytes.
package dataflag_layout;
  // A module needs only some of these.
  /* verilator lint_off UNUSEDPARAM */
  localparam logic [63:0] LL = "ll";
  localparam logic [63:0] LINE = "line";
  localparam logic [63:0] LL128 = "ll128";
  localparam logic [63:0] TFF = "tff";
  localparam logic [63:0] CHECKSUM = "checksum";
  localparam logic [63:0] SENTINEL = "sentinel";
  localparam logic [63:0] SIGNAL = "signal";

  localparam logic [63:0] ORDERED = "ordered";
  localparam logic [63:0] FENCED = "fenced";
  localparam logic [63:0] UNORDERED = "none";

  localparam int CACHE_LINE = 64;
  // The payload under one mask of `sentinel`.
  localparam int MASKED_BLOCK = 512;
  /* verilator lint_on UNUSEDPARAM */

  function automatic int align(input int size, input int multiple);
    align = (size + multiple - 1) / multiple * multiple;
  endfunction

  // A flagged protocol's block, or 0 for another protocol.
  function automatic int block_size(input logic [63:0] protocol);
    block_size = protocol == LL ? 8 : protocol == LINE ? 64 : protocol == LL128 ? 128
               : protocol == TFF ? 512 : 0;
  endfunction

  function automatic int flag_size(input logic [63:0] protocol);
    flag_size = protocol == LL ? 4 : protocol == TFF ? 32 : 8;
  endfunction

  // The body that a message of `length` bytes needs, before padding.
  function automatic int message_size(input logic [63:0] protocol, input int length);
    int block, payload;
    block = block_size(protocol);
    payload = block - flag_size(protocol);
    if (protocol == LL) message_size = 2 * align(length + 4, 8);
    else if (block != 0) message_size = length == 0 ? block : align(length, payload) / payload * block;
    else if (protocol == SENTINEL) message_size = align(length, MASKED_BLOCK);
    else message_size = length;
  endfunction

  // The head that such a message needs, before padding.
  function automatic int head_size(input logic [63:0] protocol, input int length);
    int batch;
    batch = dataflag_wire::SLOT_CHECKSUM_BATCH;
    if (protocol == SIGNAL) head_size = dataflag_wire::SLOT_SIGNAL_HEAD_SIZE;
    else if (protocol == CHECKSUM)
      head_size = dataflag_wire::SLOT_CHECKSUM_SUMS + align(length, batch) / batch * 8;
    else if (protocol == SENTINEL)
      head_size = dataflag_wire::SLOT_SENTINEL_MASKS + align(length, MASKED_BLOCK) / MASKED_BLOCK * 4;
    else head_size = 0;
  endfunction

  function automatic int body_stride(input logic [63:0] protocol, input int slot_size);
    body_stride = align(message_size(protocol, slot_size), CACHE_LINE);
  endfunction

  function automatic int head_stride(input logic [63:0] protocol, input int slot_size);
    head_stride = align(head_size(protocol, slot_size), CACHE_LINE);
  endfunction

  // The offset of the first head, which follows the last body.
  function automatic int heads(input logic [63:0] protocol, input int slots, input int slot_size);
    heads = dataflag_wire::LINK_RING + slots * body_stride(protocol, slot_size);
  endfunction

  function automatic int ring_end(input logic [63:0] protocol, input int slots, input int slot_size);
    ring_end = heads(protocol, slots, slot_size) + slots * head_stride(protocol, slot_size);
  endfunction

  function automatic int inbox_size(input logic [63:0] protocol, input int slots, input int slot_size);
    inbox_size = align(ring_end(protocol, slots, slot_size), dataflag_wire::LINK_RING);
  endfunction

  // The bits of an offset in the inbox.
  function automatic int offset_width(input logic [63:0] protocol, input int slots, input int slot_size);
    offset_width = $clog2(inbox_size(protocol, slots, slot_size));
  endfunction

  // The largest size that divides both a beat and a block's payload. Payload moves between its
  // place in a stream and its place on the wire by multiples of this.
  function automatic int granule(input logic [63:0] protocol, input int beat);
    granule = block_size(protocol) != 0 && flag_size(protocol) < beat ? flag_size(protocol) : beat;
  endfunction

  // The payload in the beat at `offset`. The length word of `ll` counts as payload.
  function automatic logic [6:0] beat_payload(input logic [63:0] protocol, input int beat, input logic [8:0] offset);
    int block, payload, start;
    block = block_size(protocol);
    payload = block - flag_size(protocol);
    start = 32'(offset) & (block - 1) & ~(beat - 1);
    if (block == 0) beat_payload = 7'(beat);
    else if (block <= beat) beat_payload = 7'(beat / block * payload);
    else if (start <= payload - beat) beat_payload = 7'(beat);
    else if (start < payload) beat_payload = 7'(payload % beat);
    else beat_payload = 0;
  endfunction

  // Whether a probed word of `sentinel` has arrived. No half of a checksum fails this either.
  function automatic logic has_arrived(input logic [31:0] word);
    has_arrived = word != dataflag_wire::SLOT_SENTINEL && word != 32'd0 && word != ~32'd0;
  endfunction

  // Whether guarantees, in the form that they have in a terms word, promise order.
  function automatic logic is_ordered(input logic [7:0] guarantees);
    is_ordered = (guarantees & 8'(dataflag_wire::TERMS_ORDER_ORDERED << dataflag_wire::TERMS_ORDER_SHIFT)) != 0;
  endfunction

  // The size of a unit of `sentinel` under such guarantees, less 1.
  function automatic logic [8:0] unit_mask(input logic [7:0] guarantees);
    unit_mask = is_ordered(guarantees) ? 9'h1FF : ~(9'h1FC << (guarantees & 8'(dataflag_wire::TERMS_ATOMIC_MASK)));
  endfunction
endpackage
