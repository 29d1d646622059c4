// The simulated design, as the bridge sees it. Only design.cpp depends on the top module, so the
// rest of the bridge is compiled once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>

// One port of the top module. A port that the module lacks reads as 0 and ignores writes.
class Pin {
public:
    Pin() = default;
    template <class Storage>
    explicit Pin(Storage& storage) : bytes_(reinterpret_cast<uint8_t*>(&storage)), size_(sizeof storage) {}

    uint8_t* bytes() const { return bytes_; }
    size_t size() const { return size_; }

    uint64_t get() const {
        switch (size_) {
        case 0: return 0;
        case 1: return *bytes_;
        case 2: return *reinterpret_cast<uint16_t*>(bytes_);
        case 4: return *reinterpret_cast<uint32_t*>(bytes_);
        default: return *reinterpret_cast<uint64_t*>(bytes_);
        }
    }

    void set(uint64_t value) const {
        switch (size_) {
        case 0: break;
        case 1: *bytes_ = value; break;
        case 2: *reinterpret_cast<uint16_t*>(bytes_) = value; break;
        case 4: *reinterpret_cast<uint32_t*>(bytes_) = value; break;
        default: *reinterpret_cast<uint64_t*>(bytes_) = value;
        }
    }

private:
    uint8_t* bytes_ = nullptr;
    size_t size_ = 0;
};

#define REQUIRED_PINS(PIN)                                                                            \
    PIN(rst) PIN(s_axi_awaddr) PIN(s_axi_awlen) PIN(s_axi_awvalid) PIN(s_axi_awready) PIN(s_axi_wdata) \
    PIN(s_axi_wstrb) PIN(s_axi_wlast) PIN(s_axi_wvalid) PIN(s_axi_wready) PIN(s_axi_bvalid)            \
    PIN(s_axi_bready) PIN(s_axi_araddr) PIN(s_axi_arlen) PIN(s_axi_arvalid) PIN(s_axi_arready)         \
    PIN(s_axi_rdata) PIN(s_axi_rvalid) PIN(s_axi_rready) PIN(m_axi_awaddr) PIN(m_axi_awlen)            \
    PIN(m_axi_awsize) PIN(m_axi_awvalid) PIN(m_axi_awready) PIN(m_axi_wdata) PIN(m_axi_wstrb)          \
    PIN(m_axi_wlast) PIN(m_axi_wvalid) PIN(m_axi_wready) PIN(m_axi_bvalid) PIN(m_axi_bready)

#define OPTIONAL_PINS(PIN)                                                                         \
    PIN(s_axi_awsize) PIN(s_axi_awburst) PIN(s_axi_arsize) PIN(s_axi_arburst) PIN(m_axi_awid) \
    PIN(m_axi_bid) PIN(irq_request) PIN(irq_ack)

class Design {
public:
    // Makes the top module. It records a waveform if `waves` names a file.
    static std::unique_ptr<Design> create(const std::string& waves);
    virtual ~Design() = default;

    // A cycle is: set the inputs, `settle`, read the outputs, `clock`.
    virtual void settle() = 0;
    virtual void clock() = 0;

#define DECLARE(name) Pin name;
    REQUIRED_PINS(DECLARE)
    OPTIONAL_PINS(DECLARE)
#undef DECLARE
};
