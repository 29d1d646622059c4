// Binds the ports of the verilated top module, whose class `run` always names Vtop.

#include "design.h"

#include "Vtop.h"
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif

namespace {

class Model final : public Design {
public:
    explicit Model([[maybe_unused]] const std::string& waves) {
        bind(top_);
#if VM_TRACE
        if (waves.empty()) return;
        top_.contextp()->traceEverOn(true);
        top_.trace(&waves_, 99);
        waves_.open(waves.c_str());
#endif
    }

    ~Model() override { top_.final(); }

    void settle() override { step(0); }
    void clock() override { step(1); }

private:
    template <class Top>
    void bind(Top& top) {
#define REQUIRED(name) name = Pin(top.name);
#define OPTIONAL(name) \
    if constexpr (requires { top.name; }) name = Pin(top.name);
        REQUIRED_PINS(REQUIRED)
        OPTIONAL_PINS(OPTIONAL)
    }

    void step(bool level) {
        top_.clk = level;
        top_.eval();
#if VM_TRACE
        // Half a period of 125 MHz, in picoseconds.
        if (waves_.isOpen()) waves_.dump(time_ += 4000);
#endif
    }

    Vtop top_;
#if VM_TRACE
    VerilatedVcdC waves_;
    uint64_t time_ = 0;
#endif
};

}  // namespace

std::unique_ptr<Design> Design::create(const std::string& waves) { return std::make_unique<Model>(waves); }
