#include "bus.h"

#include <algorithm>
#include <bit>
#include <stdexcept>

namespace {
// A burst of at most this many bytes, aligned to it, has at most 256 beats and stays in its 4 KiB page.
constexpr size_t PAGE = 1024;
constexpr unsigned PATIENCE = 10'000'000;
constexpr unsigned INCR = 1;
}  // namespace

Bus::Bus(Design& design) : design_(design), beat_(design.s_axi_wdata.size()) {
    for (const Pin& size : {design.s_axi_awsize, design.s_axi_arsize}) size.set(std::countr_zero(beat_));
    for (const Pin& burst : {design.s_axi_awburst, design.s_axi_arburst}) burst.set(INCR);
    for (const Pin& ready : {design.s_axi_bready, design.s_axi_rready, design.m_axi_awready}) ready.set(1);
}

// One clock cycle. It serves the design's master, and calls `sample` just before the edge.
template <class Sample>
void Bus::cycle(Sample sample) {
    Design& d = design_;
    d.m_axi_wready.set(!bursts_.empty());
    d.m_axi_bvalid.set(!responses_.empty());
    if (!responses_.empty()) d.m_axi_bid.set(responses_.front());
    d.irq_ack.set(d.irq_request.get());
    d.settle();
    sample();
    interrupts += d.irq_request.get();
    if (!responses_.empty() && d.m_axi_bready.get()) responses_.pop_front();
    if (!bursts_.empty() && d.m_axi_wvalid.get()) take_beat();
    if (d.m_axi_awvalid.get()) {
        Burst burst{d.m_axi_awaddr.get(), d.m_axi_awid.get(), unsigned(d.m_axi_awlen.get()) + 1, 1u << d.m_axi_awsize.get()};
        if (burst.address % 4096 / burst.size + burst.beats > 4096 / burst.size)
            throw std::runtime_error("the design began a burst that crosses 4 KiB");
        bursts_.push_back(burst);
    }
    d.clock();
}

void Bus::take_beat() {
    Burst& burst = bursts_.front();
    const size_t width = design_.m_axi_wdata.size();
    const uint64_t strobe = design_.m_axi_wstrb.get(), start = burst.address / width * width;
    for (size_t lane = 0; lane < width; lane++) {
        if (!(strobe >> lane & 1)) continue;
        if (partial_.empty() || partial_.back().address + partial_.back().bytes.size() != start + lane)
            partial_.push_back({start + lane, {}});
        partial_.back().bytes.push_back(design_.m_axi_wdata.bytes()[lane]);
    }
    burst.address = burst.address / burst.size * burst.size + burst.size;
    if (design_.m_axi_wlast.get() != (--burst.beats == 0))
        throw std::runtime_error("the design's wlast does not match its awlen");
    if (burst.beats != 0) return;
    std::move(partial_.begin(), partial_.end(), std::back_inserter(writes));
    partial_.clear();
    responses_.push_back(burst.id);
    bursts_.pop_front();
}

// Runs cycles until `done`, which is called before each edge and returns whether that edge ends the wait.
template <class Done>
void Bus::until(const char* awaited, Done done) {
    bool finished = false;
    for (unsigned cycles = 0; !finished; cycles++) {
        if (cycles == PATIENCE) throw std::runtime_error(std::string("the design never raised ") + awaited);
        cycle([&] { finished = done(); });
    }
}

void Bus::reset() {
    design_.rst.set(1);
    for (int i = 0; i < 16; i++) {
        design_.settle();
        design_.clock();
    }
    design_.rst.set(0);
    bursts_.clear();
    responses_.clear();
    partial_.clear();
    writes.clear();
}

void Bus::run(unsigned cycles) {
    while (cycles--) cycle([] {});
}

void Bus::write(uint32_t offset, const uint32_t* words, size_t count) {
    Design& d = design_;
    for (const uint32_t end = offset + 4 * count; offset < end;) {
        const uint32_t stop = std::min<uint32_t>(end, offset / PAGE * PAGE + PAGE);
        d.s_axi_awaddr.set(offset);
        d.s_axi_awlen.set((stop - 1) / beat_ - offset / beat_);
        // A slave may wait for the data before it takes the address, so offer both at once.
        bool addressed = false, sent = false, answered = false;
        for (unsigned cycles = 0; !answered; cycles++) {
            if (cycles == PATIENCE) throw std::runtime_error("the design never finished a write to its inbox");
            const size_t lane = offset % beat_, size = std::min<size_t>(beat_ - lane, stop - offset);
            std::memcpy(d.s_axi_wdata.bytes() + lane, words, size);
            d.s_axi_wstrb.set(sent ? 0 : ~0ull >> (64 - size) << lane);
            d.s_axi_wlast.set(offset + size == stop);
            d.s_axi_wvalid.set(!sent);
            d.s_axi_awvalid.set(!addressed);
            cycle([&] {
                addressed |= d.s_axi_awready.get();
                answered = d.s_axi_bvalid.get();
                if (sent || !d.s_axi_wready.get()) return;
                offset += size;
                words += size / 4;
                sent = offset == stop;
            });
        }
        d.s_axi_wvalid.set(0);
        d.s_axi_awvalid.set(0);
    }
}

void Bus::read(uint32_t offset, uint32_t* words, size_t count) {
    Design& d = design_;
    for (const uint32_t end = offset + 4 * count; offset < end;) {
        const uint32_t stop = std::min<uint32_t>(end, offset / PAGE * PAGE + PAGE);
        d.s_axi_araddr.set(offset);
        d.s_axi_arlen.set((stop - offset) / beat_ - 1);
        d.s_axi_arvalid.set(1);
        until("s_axi_arready", [&] { return d.s_axi_arready.get(); });
        d.s_axi_arvalid.set(0);
        until("s_axi_rvalid", [&] {
            if (!d.s_axi_rvalid.get()) return false;
            std::memcpy(words, d.s_axi_rdata.bytes(), beat_);
            words += beat_ / 4;
            offset += beat_;
            return offset == stop;
        });
    }
}
