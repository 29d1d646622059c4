// Runs a design whose inbox is a mapped file, and whose writes go to one. targets/rtl/run explains the options.

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <map>
#include <stdexcept>

#include "iommu.h"
#include "mirror.h"
#include "wire.h"

namespace {

using Header = std::array<uint32_t, wire::header::SIZE / 4>;
using Clock = std::chrono::steady_clock;

// In one window, this is the bus address of the file's first byte.
constexpr uint64_t WINDOW_ADDRESS = 0x8000'0000;
// A new window has room for the links that `dataflag init` makes by default.
constexpr size_t WINDOW_SIZE = 16 << 20;
// Cycles between two looks at the file, and without activity before the design counts as idle.
constexpr unsigned STEP = 32, QUIET = 4096;
constexpr auto CONTROL_PERIOD = std::chrono::milliseconds(5);

volatile std::sig_atomic_t stop_asked, reset_asked;

[[noreturn]] void fail_on(const std::string& path) { throw std::runtime_error(path + ": " + std::strerror(errno)); }

struct File {
    uint8_t* bytes;
    size_t size;

    uint32_t* words(size_t offset) const { return reinterpret_cast<uint32_t*>(bytes + offset); }
};

// Maps a file that must exist.
File map_memory(const std::string& path) {
    const int file = open(path.c_str(), O_RDWR);
    struct stat status;
    if (file < 0 || fstat(file, &status) != 0) fail_on(path);
    void* bytes = mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (bytes == MAP_FAILED) fail_on(path);
    close(file);
    return {static_cast<uint8_t*>(bytes), size_t(status.st_size)};
}

// Maps the file for the design's inbox, and makes it at least `size` bytes. The lock stays until exit.
File map_inbox(const std::string& path, size_t size) {
    const int file = open(path.c_str(), O_RDWR | O_CREAT, 0600);
    struct stat status;
    uint32_t magic = 0;
    if (file < 0 || fstat(file, &status) != 0 || pread(file, &magic, 4, 0) < 0) fail_on(path);
    if (flock(file, LOCK_EX | LOCK_NB) != 0) throw std::runtime_error("a design already runs in " + path);
    if (magic != wire::header::MAGIC_WORD && (magic != 0 || status.st_size % 4096 != 0))
        throw std::runtime_error(path + " holds something other than a link; remove it, or choose another file");
    if (size_t(status.st_size) < size && ftruncate(file, size) != 0) fail_on(path);
    return map_memory(path);
}

uint32_t fold(uint32_t hash, uint32_t word) {
    const uint32_t product = (hash ^ word) * wire::header::FOLD_FACTOR;
    return product ^ product >> 15;
}

uint32_t check_word(const Header& header) {
    uint32_t digest = wire::header::MAGIC_WORD;
    for (size_t at = wire::header::FEATURES; at < wire::header::CHECK; at += 4) digest = fold(digest, header[at / 4]);
    return fold(digest, header[wire::header::IDENTITY / 4]);
}

bool is_valid(const Header& header) {
    return header[0] == wire::header::MAGIC_WORD && header[wire::header::CHECK / 4] == check_word(header);
}

Header await_header(Bus& bus) {
    Header header;
    for (int tries = 0; tries < 1000; tries++) {
        bus.read(0, header.data(), header.size());
        if (is_valid(header)) return header;
        bus.run(1000);
    }
    throw std::runtime_error("the design wrote no valid header to its inbox in a million cycles");
}

// Stores in ascending order, eight bytes at once where they are aligned, as a host's own stores are.
void store(uint8_t* to, const std::vector<uint8_t>& bytes) {
    for (size_t done = 0; done < bytes.size();) {
        auto store_as = [&]<class Unit>(Unit unit) {
            if (uintptr_t(to + done) % sizeof unit != 0 || bytes.size() - done < sizeof unit) return false;
            std::memcpy(&unit, &bytes[done], sizeof unit);
            __atomic_store_n(reinterpret_cast<Unit*>(to + done), unit, __ATOMIC_RELEASE);
            done += sizeof unit;
            return true;
        };
        store_as(uint64_t{}) || store_as(uint32_t{}) || store_as(uint8_t{});
    }
}

class Bridge {
public:
    // With no `memory`, `path` is one window for both inboxes, and the bridge offers side a's address.
    Bridge(Bus& bus, const std::string& path, const std::string& memory, uint64_t memory_address, uint64_t iommu)
        : bus_(bus), one_window_(memory.empty()), memory_address_(one_window_ ? WINDOW_ADDRESS : memory_address), iommu_(iommu) {
        bus_.reset();
        const size_t size = await_header(bus_)[wire::header::INBOX_SIZE / 4];
        file_ = map_inbox(path, one_window_ ? std::max(WINDOW_SIZE, 4 * size) : std::max<size_t>(4096, std::bit_ceil(size)));
        memory_ = one_window_ ? file_ : map_memory(memory);
        start();
    }

    void serve() {
        auto pulled = Clock::now();
        for (unsigned quiet = 0; !stop_asked; quiet += STEP) {
            if (reset_asked) {
                reset_asked = 0;
                bus_.reset();
                start();
            }
            if (one_window_) act_as_host();
            if (mirror_->push()) quiet = 0;
            bus_.run(STEP);
            if (deliver()) quiet = 0;
            if (Clock::now() - pulled > CONTROL_PERIOD) {
                mirror_->pull_control();
                pulled = Clock::now();
            }
            if (quiet >= QUIET) {
                // Keep time passing, so that the design's heartbeat does.
                quiet = QUIET;
                bus_.run(4 * STEP);
                usleep(500);
            }
        }
        mirror_->pull_control();
    }

private:
    // Shows the inbox of a design that has come out of reset.
    void start() {
        Header header = await_header(bus_);
        size_ = header[wire::header::INBOX_SIZE / 4];
        inbox_at_ = one_window_ ? size_ : 0;
        const uint32_t side_b = 1u << wire::header::OWNER_SHIFT;
        if (one_window_ && !(header[wire::header::IDENTITY / 4] & side_b))
            throw std::runtime_error("in one window the design must be side b; give --bar and --memory");
        mirror_ = std::make_unique<Mirror>(bus_, file_.words(inbox_at_), size_);
        if (!one_window_) return;
        header[wire::header::IDENTITY / 4] &= ~side_b;
        header[wire::header::CHECK / 4] = check_word(header);
        for (size_t word = header.size(); word--;) __atomic_store_n(file_.words(4 * word), header[word], __ATOMIC_RELEASE);
    }

    // Follows a format, which may move side b's inbox, and keeps an offer of side a's in it.
    void act_as_host() {
        Header header;
        std::memcpy(header.data(), file_.bytes, sizeof header);
        const size_t size = header[wire::header::INBOX_SIZE / 4];
        if (size != inbox_at_ && is_valid(header) && size % wire::link::RING == 0 && size + size_ <= file_.size) {
            inbox_at_ = size;
            mirror_->move_to(file_.words(inbox_at_));
        }
        uint32_t* offer = file_.words(inbox_at_ + wire::address::LOW);
        uint32_t& check = *file_.words(inbox_at_ + wire::address::CHECK);
        if (offered_ != 0 && __atomic_load_n(&check, __ATOMIC_RELAXED) == offered_) return;
        if (header[0] != wire::header::MAGIC_WORD) return;
        const uint32_t words[] = {uint32_t(WINDOW_ADDRESS), 0, uint32_t(inbox_at_), ++offers_};
        offered_ = wire::address::SEED;
        for (uint32_t word : words) {
            offered_ = fold(offered_, word);
            *offer++ = word;
        }
        __atomic_store_n(&check, offered_, __ATOMIC_RELEASE);
    }

    // Puts the design's writes in memory, and says whether there were any.
    bool deliver() {
        const std::deque<Write> writes = std::move(bus_.writes);
        bus_.writes.clear();
        const uint32_t peer_low = *file_.words(inbox_at_ + wire::address::LOW);
        bool pulled = false;
        for (const Write& write : writes) {
            // A burst stays in its page, so one translation serves all of it.
            const uint64_t at = iommu_ ? translate(memory_.bytes, memory_.size, iommu_, write.address).value_or(~0ull)
                                       : write.address - memory_address_;
            const size_t limit = one_window_ ? inbox_at_ : memory_.size;
            if (at > limit || write.bytes.size() > limit - at) {
                std::fprintf(stderr, "warning: dropped the design's write to %#lx, which is not the host's memory\n", write.address);
                continue;
            }
            // These words let the host write where the design has scrubbed, so show that first.
            // A design that was given its address some other way has it in no offer.
            const uint32_t offset = peer_low != 0 ? uint32_t(write.address) - peer_low : write.address % wire::link::RING;
            auto covers = [&](uint32_t word) { return word - offset < write.bytes.size(); };
            if (covers(wire::link::READY)) {
                mirror_->pull_all();
            } else if (!pulled && (covers(wire::link::CREDIT) || covers(wire::qualify::REPLY))) {
                mirror_->pull_used();
                pulled = true;
            }
            store(memory_.bytes + at, write.bytes);
        }
        return !writes.empty();
    }

    Bus& bus_;
    const bool one_window_;
    const uint64_t memory_address_, iommu_;
    File file_, memory_;
    size_t size_, inbox_at_;
    uint32_t offered_ = 0, offers_ = 0;
    std::unique_ptr<Mirror> mirror_;
};

}  // namespace

int main(int count, char** arguments) try {
    std::map<std::string, std::string> options;
    for (int i = 1; i + 1 < count; i += 2) options[arguments[i]] = arguments[i + 1];
    std::signal(SIGINT, [](int) { stop_asked = 1; });
    std::signal(SIGTERM, [](int) { stop_asked = 1; });
    std::signal(SIGUSR1, [](int) { reset_asked = 1; });

    const auto design = Design::create(options["--waves"]);
    Bus bus(*design);
    auto number = [&](const char* name) { return std::strtoull(options[name].c_str(), nullptr, 0); };
    Bridge bridge(bus, options["--inbox"], options["--memory"], number("--memory-address"), number("--iommu"));
    std::puts(options["--announce"].c_str());
    std::fflush(stdout);
    bridge.serve();
} catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
}
