// The design's two AXI ports, cycle by cycle: a master for its inbox, and a slave for its writes.
#pragma once

#include <deque>
#include <vector>

#include "design.h"

// Bytes that the design wrote in one burst, with no gap.
struct Write {
    uint64_t address;
    std::vector<uint8_t> bytes;
};

// Each call throws if the design breaks a rule of AXI or stops answering.
class Bus {
public:
    explicit Bus(Design& design);

    void reset();
    void run(unsigned cycles);
    // Writes whole words to the inbox, in ascending order, and waits for the response.
    void write(uint32_t offset, const uint32_t* words, size_t count);
    // Reads whole 64 B lines of the inbox.
    void read(uint32_t offset, uint32_t* words, size_t count);

    // What the design has written, oldest first. Each has been answered, as a PCIe bridge would.
    std::deque<Write> writes;
    // Its interrupt requests so far. Each is acknowledged at once.
    uint64_t interrupts = 0;

private:
    struct Burst {
        uint64_t address, id;
        unsigned beats, size;
    };

    template <class Sample>
    void cycle(Sample sample);
    template <class Done>
    void until(const char* awaited, Done done);
    void take_beat();

    Design& design_;
    size_t beat_;
    std::deque<Burst> bursts_;
    std::deque<uint64_t> responses_;
    std::vector<Write> partial_;
};
