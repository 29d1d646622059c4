// A stand-in for libcuda and libnvrtc, with just the calls that dataflag makes. It compiles kernels
// with the host's C++ compiler and device.h, and runs them on the CPU.
//
// Build it with EMULATOR set to this folder and HEADERS to that of dataflag.cuh, and put it on the
// library path under both names. Compiled kernels are kept in $TMPDIR.

#include <dlfcn.h>
#include <fcntl.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "device.h"

using u64 = unsigned long long;

namespace {

constexpr size_t STACK = 64 << 10;
constexpr int INVALID = 1, NO_CONTEXT = 201, NOT_READY = 600;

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
    char* stack;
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
// How many times this thread has pushed the context. Work that needs it fails at 0.
thread_local int context_depth;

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
    context.uc_stack = {fibre.stack, 0, STACK};
    makecontext(&context, enter, 0);
    setcontext(&context);
}

// The stacks of blocks that have ended, which are kept because new pages cost more than most kernels.
std::mutex spare_lock;
std::vector<char*> spare_stacks;

char* take_stacks() {
    const std::lock_guard guard(spare_lock);
    if (spare_stacks.empty()) return new char[1024 * STACK];
    char* const stacks = spare_stacks.back();
    return spare_stacks.pop_back(), stacks;
}

void run_block(const Kernel* kernel, const void* argument, unsigned index, unsigned blocks, unsigned threads) {
    Block own{kernel, argument, std::vector<Fibre>(threads), std::vector<Barrier>(threads / 32 + 1), {}, {}, {}};
    block = &own;
    char* const stacks = take_stacks();
    for (unsigned thread = 0; thread < threads; thread++) {
        own.fibres[thread].place = {{thread}, {index}, {threads}, {blocks}};
        own.fibres[thread].stack = stacks + thread * STACK;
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
    const std::lock_guard guard(spare_lock);
    spare_stacks.push_back(stacks);
}

struct Program {
    std::string source, name, library;
};

using Work = std::function<void()>;
using Graph = std::vector<Work>;

struct Stream {
    // The end of the work that was queued last.
    std::shared_future<void> last;
    Graph* capture = nullptr;
};

struct Event {
    std::shared_future<void> reached;
    std::shared_ptr<u64> time = std::make_shared<u64>();
};

Stream default_stream;

void wait_for(const std::shared_future<void>& end) {
    if (end.valid()) end.wait();
}

int enqueue(Stream* stream, Work work) {
    if (context_depth == 0) return NO_CONTEXT;
    if (!stream) stream = &default_stream;
    if (stream->capture) return stream->capture->push_back(work), 0;
    stream->last = std::async(std::launch::async, [work, before = stream->last]() mutable {
        wait_for(before);
        before = {};
        work();
    });
    return 0;
}

// An allocation is a file in memory, so that another process can open it.
struct Allocation {
    pid_t process;
    int file;
    size_t pages, offset;
};

std::mutex allocations_lock;
std::map<void*, Allocation> allocations;

// Maps an allocation so that it ends at a page that faults.
int map(void** pointer, Allocation allocation) {
    if (context_depth == 0) return NO_CONTEXT;
    void* const base = mmap(nullptr, allocation.pages + 4096, PROT_READ | PROT_WRITE, MAP_SHARED, allocation.file, 0);
    if (base == MAP_FAILED) return close(allocation.file), INVALID;
    mprotect((char*)base + allocation.pages, 4096, PROT_NONE);
    const std::lock_guard guard(allocations_lock);
    allocations[*pointer = (char*)base + allocation.offset] = allocation;
    return 0;
}

int allocate(void** pointer, size_t size, size_t alignment) {
    const size_t pages = (size + 4095) / 4096 * 4096;
    const int file = memfd_create("emulated GPU", MFD_CLOEXEC);
    if (size >> 34 != 0 || ftruncate(file, pages) != 0) return close(file), INVALID;
    return map(pointer, {getpid(), file, pages, (pages - size) / alignment * alignment});
}

int release(void* pointer) {
    const std::lock_guard guard(allocations_lock);
    const auto node = allocations.extract(pointer);
    if (!node) return INVALID;
    close(node.mapped().file);
    return munmap((char*)pointer - node.mapped().offset, node.mapped().pages + 4096) == 0 ? 0 : INVALID;
}

int launch(const Kernel* kernel, unsigned blocks, unsigned threads, Stream* stream, const char* parameter) {
    if (blocks == 0 || threads % 32 != 0 || threads > 1024) return INVALID;
    return enqueue(stream, [=, argument = std::vector<char>(parameter, parameter + kernel->argument_size)] {
        std::vector<std::thread> others;
        for (unsigned index = 1; index < blocks; index++) {
            others.emplace_back(run_block, kernel, argument.data(), index, blocks, threads);
        }
        run_block(kernel, argument.data(), 0, blocks, threads);
        for (auto& other : others) other.join();
    });
}

// The number in the environment's `variable`, with which a test asks for another machine.
int setting(const char* variable, int usual) { return getenv(variable) ? atoi(getenv(variable)) : usual; }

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

void emulator::yield() {
    block->current->waits = nullptr;
    if (!_setjmp(block->current->registers)) _longjmp(block->scheduler, 1);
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
int nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = 0, 0; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = 1, 0; }
int nvrtcGetSupportedArchs(int* capabilities) { return *capabilities = 90, 0; }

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
    // Processes that want the same kernel take turns, and its name appears only once it is whole.
    std::ofstream(stem + ".lock").flush();
    const std::string source = stem + "." + std::to_string(gettid()) + ".cpp";
    std::ofstream(source) << text;
    Dl_info self;
    dladdr((void*)enter, &self);
    const std::string command = "exec 9<'" + stem + ".lock'; flock 9; [ -e '" + program->library + "' ] || { "
                                "c++ -std=c++17 -Og -fno-strict-aliasing -ffp-contract=off -shared -fPIC -include '" EMULATOR
                                "/device.h' -I '" HEADERS "' -o '" + source + ".so' '" + source + "' '" + self.dli_fname +
                                "' && mv '" + source + ".so' '" + program->library + "'; }";
    return system(command.c_str()) == 0 ? 0 : 6;
}

int cuInit() { return 0; }
int cuDriverGetVersion(int* version) { return *version = setting("EMULATED_DRIVER", 13000), 0; }
int cuGetErrorString() { return INVALID; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceGet(int* device) { return *device = 0, 0; }
int cuDeviceGetName(char* name) { return strcpy(name, "emulated GPU"), 0; }
int cuDeviceGetUuid_v2(char* uuid) { return memset(uuid, 1, 16), 0; }

int cuDeviceGetAttribute(int* value, int attribute) {
    const int multiprocessors = 16, watchdog = 17, major_version = 75;
    *value = attribute == multiprocessors ? setting("EMULATED_MULTIPROCESSORS", 12)
             : attribute == watchdog      ? setting("EMULATED_WATCHDOG", 0)
             : attribute == major_version ? setting("EMULATED_MAJOR", 9)
                                          : 0;
    return 0;
}

int cuDevicePrimaryCtxRetain(void** context) { return *context = &primary_context, 0; }
int cuDevicePrimaryCtxRelease_v2() { return 0; }
int cuCtxGetCurrent(void** context) { return *context = context_depth != 0 ? &primary_context : nullptr, 0; }
int cuCtxPushCurrent_v2() { return context_depth++, 0; }
int cuCtxPopCurrent_v2() { return context_depth-- != 0 ? 0 : NO_CONTEXT; }

int cuMemAlloc_v2(void** base, size_t size) { return allocate(base, size, 256); }
int cuMemHostAlloc(void** base, size_t size) { return allocate(base, size, 4096); }
int cuMemFree_v2(void* base) { return release(base); }
int cuMemFreeHost(void* base) { return release(base); }
int cuMemHostRegister_v2() { return 0; }
int cuMemHostUnregister() { return 0; }
int cuMemHostGetDevicePointer_v2(void** address, void* base) { return *address = base, 0; }
int cuMemsetD8_v2(void* to, unsigned char byte, size_t len) { return memset(to, byte, len), 0; }
int cuMemsetD32_v2(unsigned* to, unsigned word, size_t count) { return std::fill_n(to, count, word), 0; }
int cuMemcpyHtoD_v2(void* to, const void* from, size_t len) { return memcpy(to, from, len), 0; }
int cuMemcpyDtoH_v2(void* to, const void* from, size_t len) { return memcpy(to, from, len), 0; }
int cuMemcpyAsync(void* to, const void* from, size_t len) { return memcpy(to, from, len), 0; }

union IpcHandle {
    Allocation allocation;
    char bytes[64];
};

int cuIpcGetMemHandle(IpcHandle* handle, void* base) {
    const std::lock_guard guard(allocations_lock);
    return handle->allocation = allocations.at(base), 0;
}

int cuIpcOpenMemHandle_v2(void** base, IpcHandle handle) {
    Allocation theirs = handle.allocation;
    if (theirs.process == getpid()) return INVALID;
    const std::string path = "/proc/" + std::to_string(theirs.process) + "/fd/" + std::to_string(theirs.file);
    theirs.file = open(path.c_str(), O_RDWR | O_CLOEXEC);
    return map(base, theirs);
}

int cuIpcCloseMemHandle(void* base) { return release(base); }

int cuModuleLoadData(void** module, const char* path) { return (*module = dlopen(path, RTLD_NOW)) ? 0 : INVALID; }
int cuModuleGetFunction(void** kernel, void* module, const char* name) { return (*kernel = dlsym(module, name)) ? 0 : INVALID; }
int cuModuleUnload() { return 0; }

int cuStreamCreate(Stream** stream) { return *stream = new Stream, 0; }
int cuStreamDestroy_v2(Stream* stream) { return delete stream, 0; }
int cuStreamSynchronize(Stream* stream) { return wait_for((stream ? stream : &default_stream)->last), 0; }

int cuStreamQuery(Stream* stream) {
    return !stream->last.valid() || stream->last.wait_for(std::chrono::seconds(0)) == std::future_status::ready ? 0 : NOT_READY;
}

int cuStreamBeginCapture_v2(Stream* stream) { return stream->capture = new Graph, 0; }
int cuStreamIsCapturing(Stream* stream, int* status) { return *status = stream && stream->capture, 0; }
int cuStreamEndCapture(Stream* stream, Graph** graph) { return *graph = stream->capture, stream->capture = nullptr, 0; }
int cuGraphInstantiateWithFlags(Graph** instance, const Graph* graph) { return *instance = new Graph(*graph), 0; }
int cuGraphDestroy(Graph* graph) { return delete graph, 0; }
int cuGraphExecDestroy(Graph* graph) { return delete graph, 0; }
int cuGraphUpload() { return 0; }

int cuGraphLaunch(const Graph* graph, Stream* stream) {
    return enqueue(stream, [copy = *graph] {
        for (const Work& work : copy) work();
    });
}

int cuEventCreate(Event** event) { return *event = new Event, 0; }
int cuEventDestroy_v2(Event* event) { return delete event, 0; }
int cuEventSynchronize(Event* event) { return wait_for(event->reached), 0; }
int cuEventElapsedTime_v2(float* millis, Event* start, Event* end) { return *millis = (*end->time - *start->time) / 1e6, 0; }
int cuStreamWaitEvent(Stream* stream, Event* event) { return enqueue(stream, [reached = event->reached] { wait_for(reached); }); }

int cuEventRecord(Event* event, Stream* stream) {
    const int status = enqueue(stream, [time = event->time] { *time = emulator::nanoseconds(); });
    return event->reached = (stream ? stream : &default_stream)->last, status;
}

int cuLaunchKernel(const Kernel* kernel, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned,
                   unsigned, unsigned, Stream* stream, const char** parameters) {
    return launch(kernel, blocks, threads, stream, parameters[0]);
}

struct LaunchConfig {
    unsigned blocks[3], threads[3], shared;
    Stream* stream;
};

int cuLaunchKernelEx(const LaunchConfig* config, const Kernel* kernel, const char** parameters) {
    return launch(kernel, config->blocks[0], config->threads[0], config->stream, parameters[0]);
}
}
