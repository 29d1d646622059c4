#include "mirror.h"

#include <algorithm>

#include "wire.h"

namespace {
constexpr size_t LINE_WORDS = 16;
constexpr size_t RING_WORD = wire::link::RING / 4;

bool lines_differ(const uint32_t* a, const uint32_t* b) { return std::memcmp(a, b, 4 * LINE_WORDS) != 0; }
}  // namespace

Mirror::Mirror(Bus& bus, uint32_t* file, size_t size) : bus_(bus), file_(file), copy_(size / 4), incoming_(size / 4) {
    bus_.read(0, copy_.data(), copy_.size());
    scrubbed_ = copy_;
    // Write the magic last, as formatting does.
    for (size_t word = copy_.size(); word--;) __atomic_store_n(file_ + word, copy_[word], __ATOMIC_RELEASE);
}

// Every proof lies above what it proves. So reading downwards and writing upwards keeps the order
// that the host gave them. The greeting and the credit follow writes to the ring, so they are read
// first and written last.
bool Mirror::push() {
    changed_.clear();
    auto look = [&](size_t first, size_t end) {
        for (size_t line = end; line != first;) {
            line -= LINE_WORDS;
            if (!lines_differ(file_ + line, &copy_[line])) continue;
            for (size_t pair = line + LINE_WORDS; pair != line;) {
                pair -= 2;
                const uint64_t found = __atomic_load_n(reinterpret_cast<uint64_t*>(file_ + pair), __ATOMIC_ACQUIRE);
                std::memcpy(&incoming_[pair], &found, 8);
            }
            changed_.push_back(line);
        }
        // Read these lines before the next range. Pairs with the host's fences.
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
    };
    look(0, RING_WORD);
    std::reverse(changed_.begin(), changed_.end());
    const size_t control_lines = changed_.size();
    look(RING_WORD, copy_.size());

    for (size_t i = changed_.size(); i != control_lines;) {
        const size_t first = changed_[--i];
        size_t end = first + LINE_WORDS;
        for (; i != control_lines && changed_[i - 1] == end; i--) end += LINE_WORDS;
        push_range(first, end);
    }
    for (size_t i = 0; i < control_lines; i++) push_range(changed_[i], changed_[i] + LINE_WORDS);
    return !changed_.empty();
}

void Mirror::push_range(size_t first, size_t end) {
    for (size_t word = first; word < end; word++) {
        size_t stop = word;
        while (stop < end && incoming_[stop] != copy_[stop]) stop++;
        bus_.write(4 * word, incoming_.data() + word, stop - word);
        std::copy(incoming_.data() + word, incoming_.data() + stop, copy_.data() + word);
        word = stop;
    }
}

void Mirror::pull(size_t first, size_t end) {
    bus_.read(4 * first, &incoming_[first], end - first);
    for (size_t word = first; word < end; word++) {
        uint32_t expected = copy_[word];
        if (incoming_[word] == expected) continue;
        // If the host has just written this word, its write counts as the later one.
        __atomic_compare_exchange_n(file_ + word, &expected, incoming_[word], false, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);
        copy_[word] = incoming_[word];
    }
}

void Mirror::pull_control() { pull(0, RING_WORD); }

void Mirror::pull_used() {
    for (size_t line = RING_WORD; line < copy_.size(); line += LINE_WORDS)
        if (lines_differ(&copy_[line], &scrubbed_[line])) pull(line, line + LINE_WORDS);
}

void Mirror::pull_all() {
    pull(0, copy_.size());
    scrubbed_ = copy_;
}
