"""Checks a new echo design: that it attaches, returns every length, and survives a full ring.

    targets/rtl/run &                # or targets/firmware/run, with /dev/shm/dataflag-ram
    python examples/bring_up.py /dev/shm/dataflag-rtl

On a card, name its BAR instead: pci:03:00.0/2.
"""

import random
import sys
import time

import dataflag


def check(link: dataflag.Link, messages: list[bytes]) -> None:
    for sent in messages:
        if (got := link.recv()) != sent:
            sys.exit(f"sent {sent.hex()}\n got {got.hex()}")


def main(window: str) -> None:
    print(f"the first word is {dataflag.peek(window):#010x}")
    with dataflag.open(window, "a", timeout=10) as link:
        print(f"attached: {link.protocol}, messages of up to {link.capacity} B")
        try:
            start = time.perf_counter()
            for length in range(link.capacity + 1):
                link.send(message := random.randbytes(length))
                check(link, [message])
            print(f"every length came back, in {time.perf_counter() - start:.2f} s")

            in_flight = []
            while link.try_send(message := random.randbytes(link.capacity)):
                in_flight.append(message)
            check(link, in_flight)
            print(f"{len(in_flight)} messages in flight came back in order")
        except dataflag.Timeout as error:
            findings = dataflag.inspect(window)["diagnosis"]
            sys.exit("\n".join([str(error), *(finding["text"] for finding in findings)]))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        main(sys.argv[1])
    except dataflag.Error as error:
        sys.exit(f"error: {error}")
