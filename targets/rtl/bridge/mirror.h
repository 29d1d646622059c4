// Keeps a piece of a mapped file equal to the design's inbox, in both directions.
//
// The host's stores cannot be seen, only their result. So the mirror keeps a copy of the inbox, and
// turns each word in which the file differs into an AXI write. What the design changes itself, it
// finds by AXI reads.
#pragma once

#include "bus.h"

class Mirror {
public:
    // Reads the design's inbox of `size` bytes into `file`.
    Mirror(Bus& bus, uint32_t* file, size_t size);

    // Writes what the host has changed, and says whether there was anything.
    bool push();

    // These show the design's own changes in the file. A host that wrote a word's former value
    // again would otherwise go unnoticed, so one must come before the design invites more writes.
    void pull_control();  // the bytes before the ring
    void pull_used();     // the lines of the ring that differ from what `pull_all` last found
    void pull_all();

    // Follows the inbox to another place in the file.
    void move_to(uint32_t* file) { file_ = file; }

private:
    void pull(size_t first, size_t end);
    void push_range(size_t first, size_t end);

    Bus& bus_;
    uint32_t* file_;
    std::vector<uint32_t> copy_, scrubbed_, incoming_;
    std::vector<size_t> changed_;
};
