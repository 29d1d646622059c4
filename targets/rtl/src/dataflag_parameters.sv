// Stops elaboration if `dataflag_core` has parameters that cannot work.
//
// Not every tool has `$error` at elaboration, so each check asks for a module that does not exist,
// whose name is the message.
module dataflag_parameters #(
    parameter logic [63:0] PROTOCOL = "line",
    parameter int DATA_WIDTH = 64,
    parameter int SLOTS = 4,
    parameter int SLOT_SIZE = 1536,
    parameter int EPOCH_BITS = 32,
    parameter logic [31:0] START_EPOCH = 1,
    parameter logic [7:0] SIDE = "b",
    parameter logic [63:0] OUT_ORDER = "ordered",
    parameter int OUT_ATOMIC = 4,
    parameter logic [63:0] IN_ORDER = "ordered",
    parameter int IN_ATOMIC = 4,
    parameter logic [63:0] PEER_ADDRESS = ~64'd0,
    parameter int ADDR_WIDTH = 64
);
  localparam int BLOCK = dataflag_layout::block_size(PROTOCOL);
  localparam logic [31:0] LAST_EPOCH = (~32'd0 >> (32 - EPOCH_BITS)) - 1;

  function automatic logic is_power(input int value, input int least, input int most);
    is_power = value >= least && value <= most && (value & (value - 1)) == 0;
  endfunction

  function automatic logic is_order(input logic [63:0] order);
    is_order = order == dataflag_layout::ORDERED || order == dataflag_layout::FENCED || order == dataflag_layout::UNORDERED;
  endfunction

  function automatic logic is_sound(input logic [63:0] order, input int atomic);
    is_sound = PROTOCOL == dataflag_layout::SIGNAL ? order != dataflag_layout::UNORDERED
                                                   : order == dataflag_layout::ORDERED || atomic >= BLOCK;
  endfunction

  if (BLOCK == 0 && PROTOCOL != dataflag_layout::SENTINEL && PROTOCOL != dataflag_layout::CHECKSUM
      && PROTOCOL != dataflag_layout::SIGNAL) begin : g_protocol
    PROTOCOL_must_be_ll_line_ll128_tff_sentinel_checksum_or_signal error ();
  end
  if (!is_power(DATA_WIDTH, 32, 512)) begin : g_data_width
    DATA_WIDTH_must_be_32_64_128_256_or_512 error ();
  end
  if (SLOTS < 1 || SLOTS > dataflag_wire::SLOT_MAX_SLOTS || SLOTS > LAST_EPOCH) begin : g_slots
    SLOTS_must_be_1_to_4096_and_at_most_the_epochs_of_a_cycle error ();
  end
  if (SLOT_SIZE < 1 || SLOT_SIZE > 65536) begin : g_slot_size
    SLOT_SIZE_must_be_1_to_65536 error ();
  end
  if (EPOCH_BITS < 2 || EPOCH_BITS > 32 || START_EPOCH == 0 || START_EPOCH > LAST_EPOCH) begin : g_epochs
    EPOCH_BITS_must_be_2_to_32_and_START_EPOCH_must_be_in_their_cycle error ();
  end
  if (SIDE != "a" && SIDE != "b") begin : g_side
    SIDE_must_be_a_or_b error ();
  end
  if (!is_order(OUT_ORDER) || !is_order(IN_ORDER)) begin : g_order
    OUT_ORDER_and_IN_ORDER_must_be_ordered_fenced_or_none error ();
  end
  if (!is_power(OUT_ATOMIC, 4, 512) || !is_power(IN_ATOMIC, 4, 512)) begin : g_atomic
    OUT_ATOMIC_and_IN_ATOMIC_must_be_powers_of_two_from_4_to_512 error ();
  end
  if (!is_sound(OUT_ORDER, OUT_ATOMIC)) begin : g_out_sound
    PROTOCOL_is_unsound_under_OUT_ORDER_and_OUT_ATOMIC error ();
  end
  if (!is_sound(IN_ORDER, IN_ATOMIC)) begin : g_in_sound
    PROTOCOL_is_unsound_under_IN_ORDER_and_IN_ATOMIC error ();
  end
  if (ADDR_WIDTH < 32 || ADDR_WIDTH > 64) begin : g_addr_width
    ADDR_WIDTH_must_be_32_to_64 error ();
  end
  if (PEER_ADDRESS != ~64'd0 && (PEER_ADDRESS[31:0] % dataflag_wire::ADDRESS_ALIGNMENT != 0 || PEER_ADDRESS >> ADDR_WIDTH != 0))
  begin : g_peer_address
    PEER_ADDRESS_must_be_a_multiple_of_512_that_fits_ADDR_WIDTH error ();
  end
endmodule
