// What induction needs to know of a `dataflag_fifo`. It is asserted, and so proven too.
module queue (input logic rst, valid, input logic [3:0] newest, oldest, input logic [4:0] count);
  always @* if (!rst) assert (count <= 16 && newest - oldest == count[3:0] && valid == (count != 0));
endmodule
