// A stand-in for libcuda and libnvrtc, with just the calls that dataflag makes. It compiles kernels
// with the host's C++ compiler and device.h, and runs them on the CPU.
//
// Build it with EMULATOR set to this folder and HEADERS to that of dataflag.cuh, and put it on the
// library path under both names. Compiled kernels are kept in $TMPDIR.

#include <dlfcn.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <future>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "device.h"

using u64 = unsigned long long;

namespace {

constexpr size_t STACK = 64 << 10;
constexpr int INVALID = 1, NOT_READY = 600;

struct Kernel {
    size_t argument_size;
    void (*run)(const void* argument);
};

// A barrier at which each thread also leaves a value for the others. The values alternate between two
// rows by `generation`, since a thread may arrive again before the others have read the last row.
struct Barrier {
    unsigned arrived = 0, generation = 0;
    u64 values[2][1024];
};

struct Fibre {
    emulator::Place place;
    std::unique_ptr<char[]> stack{new char[STACK]};
    jmp_buf registers;
    bool started = false, ended = false;
    // The barrier that it waits at, and that barrier's generation when it arrived.
    const Barrier* waits = nullptr;
    unsigned generation = 0;
};

struct Store {
    char* to;
    u64 low, high;
};

struct Block {
    const Kernel* kernel;
    const void* argument;
    std::vector<Fibre> fibres;
    // One for each warp, and the last for the block.
    std::vector<Barrier> barriers;
    std::vector<Store> stores;
    Fibre* current;
    jmp_buf scheduler;
};

thread_local Block* block;
// Only its address is used, as the handle of the one context.
char primary_context;

void enter() {
    block->kernel->run(block->argument);
    block->current->ended = true;
    _longjmp(block->scheduler, 1);
}

// Runs a fibre until it waits or ends.
void resume(Fibre& fibre) {
    block->current = &fibre;
    if (_setjmp(block->scheduler)) return;
    if (fibre.started) _longjmp(fibre.registers, 1);
    fibre.started = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fibre.stack.get(), 0, STACK};
    makecontext(&context, enter, 0);
    setcontext(&context);
}

void run_block(const Kernel* kernel, const void* argument, unsigned index, unsigned blocks, unsigned threads) {
    Block own{kernel, argument, std::vector<Fibre>(threads), std::vector<Barrier>(threads / 32 + 1), {}, {}, {}};
    block = &own;
    for (unsigned thread = 0; thread < threads; thread++) {
        own.fibres[thread].place = {{thread}, {index}, {threads}, {blocks}};
    }
    for (unsigned left = threads, pass = 1; left != 0; pass++) {
        for (unsigned warp = 0; warp < threads / 32; warp++) {
            // Decided beforehand, so that a warp's lanes leave a barrier together.
            bool ready[32];
            for (unsigned lane = 0; lane < 32; lane++) {
                const Fibre& fibre = own.fibres[warp * 32 + lane];
                ready[lane] = !fibre.ended && (!fibre.waits || fibre.waits->generation != fibre.generation);
            }
            for (unsigned lane = 32; lane-- != 0;) {
                Fibre& fibre = own.fibres[warp * 32 + lane];
                if (!ready[lane]) continue;
                resume(fibre);
                left -= fibre.ended;
            }
            emulator::flush_stores();
        }
        if (pass % 16 == 0) std::this_thread::yield();
    }
}

struct Program {
    std::string source, name, library;
};

// The blocks that are running.
using Stream = std::vector<std::future<void>>;

// Ends each allocation at a page that faults. The page before it holds the mapping's size.
void* allocate(size_t size, size_t alignment) {
    const size_t pages = (size + 4095) / 4096 * 4096;
    char* base = (char*)mmap(nullptr, pages + 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED) return nullptr;
    *(size_t*)base = pages + 8192;
    mprotect(base + 4096 + pages, 4096, PROT_NONE);
    return base + 4096 + (pages - size) / alignment * alignment;
}

int release(void* pointer) {
    size_t* base = (size_t*)(size_t(pointer) / 4096 * 4096 - 4096);
    return munmap(base, *base) == 0 ? 0 : INVALID;
}

}  // namespace

const emulator::Place& emulator::place() { return block->current->place; }

const u64* emulator::sync(bool whole_block, u64 value) {
    Fibre& fibre = *block->current;
    const unsigned thread = fibre.place.thread.x;
    const unsigned count = whole_block ? block->fibres.size() : 32;
    Barrier& barrier = whole_block ? block->barriers.back() : block->barriers[thread / 32];
    fibre.waits = &barrier;
    fibre.generation = barrier.generation;
    barrier.values[barrier.generation % 2][thread % count] = value;
    if (++barrier.arrived == count) {
        barrier.arrived = 0;
        barrier.generation++;
    }
    if (!_setjmp(fibre.registers)) _longjmp(block->scheduler, 1);
    return block->current->waits->values[block->current->generation % 2];
}

void emulator::store_later(char* to, u64 low, u64 high) { block->stores.push_back({to, low, high}); }

void emulator::flush_stores() {
    auto& stores = block->stores;
    std::stable_sort(stores.begin(), stores.end(), [](auto& a, auto& b) { return a.to < b.to; });
    for (const Store& store : stores) {
        dataflag::System::store(store.to, store.low);
        dataflag::System::store(store.to + 8, store.high);
    }
    stores.clear();
}

u64 emulator::nanoseconds() {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

extern "C" {

int nvrtcCreateProgram(Program** program, const char* source) { return *program = new Program{source, "", ""}, 0; }
int nvrtcDestroyProgram(Program** program) { return delete *program, 0; }
int nvrtcAddNameExpression(Program* program, const char* name) { return program->name = name, 0; }
int nvrtcGetLoweredName(Program*, const char*, const char** name) { return *name = "emulated", 0; }
int nvrtcGetProgramLogSize() { return INVALID; }

// The "machine code" is the path of a shared library.
int nvrtcGetCUBINSize(Program* program, size_t* size) { return *size = program->library.size() + 1, 0; }
int nvrtcGetCUBIN(Program* program, char* image) { return strcpy(image, program->library.c_str()), 0; }

int nvrtcCompileProgram(Program* program) {
    const std::string text = program->source + "\nconstexpr auto chosen = &" + program->name + R"(;
        using Chosen = decltype(emulator::parameter_of(chosen));
        struct Kernel { size_t size; void (*run)(const void*); } emulated{
            sizeof(Chosen), [](const void* argument) { chosen(*(const Chosen*)argument); }};)";
    const std::string stem = std::filesystem::temp_directory_path() / std::to_string(std::hash<std::string>()(text));
    program->library = stem + ".so";
    if (std::filesystem::exists(program->library)) return 0;
    std::ofstream(stem + ".cpp") << text;
    const std::string command = "c++ -std=c++17 -O1 -fno-strict-aliasing -shared -fPIC -include '" EMULATOR
                                "/device.h' -I '" HEADERS "' -o '" + program->library + "' '" + stem + ".cpp' '" +
                                [] { Dl_info self; return dladdr((void*)enter, &self), std::string(self.dli_fname); }() + "'";
    return system(command.c_str()) == 0 ? 0 : 6;
}

int cuInit() { return 0; }
int cuGetErrorString() { return INVALID; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceGet(int* device) { return *device = 0, 0; }
int cuDeviceGetName(char* name) { return strcpy(name, "emulated GPU"), 0; }

int cuDeviceGetAttribute(int* value, int attribute) {
    const int multiprocessors = 16, major_version = 75;
    return *value = attribute == multiprocessors ? 8 : attribute == major_version ? 9 : 0, 0;
}

int cuDevicePrimaryCtxRetain(void** context) { return *context = &primary_context, 0; }
int cuDevicePrimaryCtxRelease_v2() { return 0; }
int cuCtxGetCurrent(void** context) { return *context = &primary_context, 0; }

int cuMemAlloc_v2(void** base, size_t size) { return (*base = allocate(size, 256)) ? 0 : INVALID; }
int cuMemHostAlloc(void** base, size_t size) { return (*base = allocate(size, 4096)) ? 0 : INVALID; }
int cuMemFree_v2(void* base) { return release(base); }
int cuMemFreeHost(void* base) { return release(base); }
int cuMemHostRegister_v2() { return 0; }
int cuMemHostUnregister() { return 0; }
int cuMemHostGetDevicePointer_v2(void** address, void* base) { return *address = base, 0; }
int cuMemsetD8_v2(void* to, unsigned char byte, size_t len) { return memset(to, byte, len), 0; }
int cuMemcpyHtoD_v2(void* to, const void* from, size_t len) { return memcpy(to, from, len), 0; }
int cuMemcpyDtoH_v2(void* to, const void* from, size_t len) { return memcpy(to, from, len), 0; }
int cuMemcpyAsync(void* to, const void* from, size_t len) { return memcpy(to, from, len), 0; }

int cuModuleLoadData(void** module, const char* path) { return (*module = dlopen(path, RTLD_NOW)) ? 0 : INVALID; }
int cuModuleGetFunction(void** kernel, void* module, const char* name) { return (*kernel = dlsym(module, name)) ? 0 : INVALID; }
int cuModuleUnload() { return 0; }

int cuStreamCreate(Stream** stream) { return *stream = new Stream, 0; }
int cuStreamDestroy_v2(Stream* stream) { return delete stream, 0; }

int cuStreamSynchronize(Stream* stream) {
    if (stream) stream->clear();
    return 0;
}

int cuStreamQuery(Stream* stream) {
    const auto ended = [](auto& block) { return block.wait_for(std::chrono::seconds(0)) == std::future_status::ready; };
    return std::all_of(stream->begin(), stream->end(), ended) ? 0 : NOT_READY;
}

int cuLaunchKernel(const Kernel* kernel, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned,
                   unsigned, unsigned, Stream* stream, const char** parameters) {
    if (threads % 32 != 0 || threads > 1024) return INVALID;
    stream->clear();
    const std::vector<char> argument(parameters[0], parameters[0] + kernel->argument_size);
    for (unsigned index = 0; index < blocks; index++) {
        stream->push_back(std::async(std::launch::async, [=] { run_block(kernel, argument.data(), index, blocks, threads); }));
    }
    return 0;
}
}
