// Runs a grid on the calling thread, one fiber per CUDA thread. It is built after interface.h,
// fiber.h and faults.h.
//
// A fiber runs until it must wait, a warp runs as far as it can before the next starts, and so
// does a block. That is the most skewed legal schedule, so a missing barrier shows in it or in
// its reverse.

#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

using sim::Cell;

constexpr unsigned MAX_FIBERS = 4096;
constexpr size_t STACK_BYTES = 256 << 10, GUARD_BYTES = 64 << 10;
// A spin is deadlocked after this many turns of every block with no atomic update and no exit.
constexpr int PATIENCE = 1000;

enum State { READY, AT_SHUFFLE, AT_BARRIER, ASLEEP, DONE };

struct Fiber {
    Context context;
    State state;
    int line;             // where it waits
    unsigned mask, from;  // of its shuffle
    Cell sent, received;
    char* stack;
};

static struct {
    void (*kernel)(const Cell*);
    const Cell* arguments;
    char* shared;  // where the running block's shared memory is
    char* parked;  // that of each sleeping block
    size_t shared_bytes;
    bool cooperative, reverse;
} launch;

static sim::Machine machine;
static Fiber fibers[MAX_FIBERS], *current;
static Context scheduler;

// ---- What fibers call

static void wait(State state, int line) {
    current->state = state;
    current->line = line;
    switch_context(&current->context, &scheduler);
}

static void barrier(int line) { wait(AT_BARRIER, line); }

static Cell shuffle(unsigned mask, Cell value, unsigned from, int line) {
    if (!(mask >> machine.thread.x % 32 & 1)) fail("divergent shuffle: lane not in its mask", line);
    current->mask = mask;
    current->from = from;
    current->sent = value;
    wait(AT_SHUFFLE, line);
    return current->received;
}

static void yield(int line) {
    if (!launch.cooperative) fail("spin in a launch that is not cooperative", line);
    wait(ASLEEP, line);
}

static void enter() {
    launch.kernel(launch.arguments);
    machine.progressed = true;
    wait(DONE, 0);
}

// ---- The schedule

static unsigned in_order(unsigned i, unsigned count) { return launch.reverse ? count - 1 - i : i; }

[[noreturn]] static void blame(Fiber* block, unsigned thread, const char* what) {
    machine.thread.x = thread;
    fail(what, block[thread].line);
}

// Completes each shuffle that all its lanes have reached, and says whether there was one.
static bool exchange(Fiber* block, unsigned first, unsigned lanes) {
    Fiber* warp = block + first;
    unsigned waiting = 0, alive = 0;
    for (unsigned i = 0; i < lanes; i++) {
        waiting |= unsigned(warp[i].state == AT_SHUFFLE) << i;
        alive |= unsigned(warp[i].state != DONE) << i;
    }
    bool any = false;
    for (unsigned left = waiting; left;) {
        const Fiber& leader = warp[__builtin_ctz(left)];
        const unsigned group = leader.mask & alive;
        left &= ~group;
        bool met = !(group & ~waiting);
        for (unsigned rest = group; met && rest; rest &= rest - 1) {
            const Fiber& other = warp[__builtin_ctz(rest)];
            met = other.mask == leader.mask && other.line == leader.line;
        }
        for (unsigned rest = group; met && rest; rest &= rest - 1) {
            const unsigned i = __builtin_ctz(rest);
            if (warp[i].from == sim::MATCH) {
                warp[i].received = 0;
                for (unsigned k = 0; k < lanes; k++)
                    warp[i].received |= Cell(group >> k & (warp[k].sent == warp[i].sent)) << k;
            } else if (group >> warp[i].from & 1) {
                warp[i].received = warp[warp[i].from].sent;
            } else {
                blame(block, first + i, "divergent shuffle: the lane it reads is inactive");
            }
            warp[i].state = READY;
        }
        any |= met;
    }
    return any;
}

static void run_warp(Fiber* block, unsigned first) {
    const unsigned lanes = machine.threads.x - first < 32 ? machine.threads.x - first : 32;
    do {
        for (unsigned i = 0; i < lanes; i++) {
            machine.thread.x = first + in_order(i, lanes);
            current = block + machine.thread.x;
            if (current->state == READY) switch_context(&scheduler, &current->context);
        }
    } while (exchange(block, first, lanes));
}

// The first thread of the block that is in `state`, or -1.
static int find(const Fiber* block, State state) {
    for (unsigned i = 0; i < machine.threads.x; i++)
        if (block[i].state == state) return i;
    return -1;
}

// Runs until the block ends or sleeps, and says whether it sleeps.
static bool run_block(Fiber* block) {
    const unsigned threads = machine.threads.x, warps = (threads + 31) / 32;
    while (true) {
        for (unsigned i = 0; i < warps; i++) run_warp(block, 32 * in_order(i, warps));
        if (find(block, ASLEEP) >= 0) return true;
        if (int stuck = find(block, AT_SHUFFLE); stuck >= 0)
            blame(block, stuck, "divergent shuffle: a lane in its mask never arrives");
        const int first = find(block, AT_BARRIER);
        if (first < 0) return false;
        for (unsigned i = 0; i < threads; i++) {
            if (block[i].state != AT_BARRIER || block[i].line != block[first].line) {
                machine.thread.x = i;
                fail("divergent barrier: this thread never arrives", block[first].line);
            }
            block[i].state = READY;
        }
    }
}

static char* new_stack() {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* start = mmap(nullptr, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (start == MAP_FAILED || mprotect(start, GUARD_BYTES, PROT_NONE)) fail("out of stacks", 0);
    return (char*)start + GUARD_BYTES;
}

static void start_block(Fiber* block) {
    memset(launch.shared, 0xFF, launch.shared_bytes);
    for (Fiber* fiber = block; fiber < block + machine.threads.x; fiber++) {
        if (!fiber->stack) fiber->stack = new_stack();
        // Staggered, or the tops of all the stacks would share a few cache sets.
        const size_t size = STACK_BYTES - (fiber - fibers) % 64 * 64;
        start_context(&fiber->context, fiber->stack, size, enter);
        fiber->state = READY;
    }
}

static void run_blocks_in_turn() {
    for (unsigned i = 0; i < machine.blocks.x; i++) {
        machine.block.x = in_order(i, machine.blocks.x);
        start_block(fibers);
        run_block(fibers);
    }
}

static void run_blocks_together() {
    const unsigned blocks = machine.blocks.x, threads = machine.threads.x;
    if (size_t(blocks) * threads > MAX_FIBERS) fail("too many resident threads", 0);
    for (int idle = 0, started = false;; started = true) {
        int sleeper = -1;
        machine.progressed = false;
        for (unsigned i = 0; i < blocks; i++) {
            const unsigned index = machine.block.x = in_order(i, blocks);
            Fiber* block = fibers + index * threads;
            char* parked = launch.parked + index * launch.shared_bytes;
            if (started) memcpy(launch.shared, parked, launch.shared_bytes);
            else start_block(block);
            for (unsigned t = 0; t < threads; t++)
                if (block[t].state == ASLEEP) block[t].state = READY;
            if (run_block(block)) sleeper = index;
            memcpy(parked, launch.shared, launch.shared_bytes);
        }
        if (sleeper < 0) return;
        idle = machine.progressed ? 0 : idle + 1;
        if (idle == PATIENCE) {
            Fiber* block = fibers + sleeper * threads;
            machine.block.x = sleeper;
            blame(block, find(block, ASLEEP), "deadlock: no block can end this spin");
        }
    }
}

// ---- What Python calls

struct Segment {
    size_t anchor_offset, bytes;
};

// Measures a program's shared memory: the thread-local segment that holds its anchor.
SIM_API void sim_find_shared(sim::Connect connect, Segment* segment) {
    struct Search {
        char* anchor;
        Segment* segment;
    } search = {connect(&machine), segment};
    auto visit = [](dl_phdr_info* library, size_t, void* data) {
        const Search& search = *(Search*)data;
        const size_t offset = size_t(search.anchor) - size_t(library->dlpi_tls_data);
        for (int i = 0; i < library->dlpi_phnum; i++) {
            const auto& header = library->dlpi_phdr[i];
            if (header.p_type != PT_TLS || offset >= header.p_memsz) continue;
            *search.segment = {offset, header.p_memsz};
            return 1;
        }
        return 0;
    };
    dl_iterate_phdr(visit, &search);
}

// Gives null, or a description of the fault.
SIM_API const char* sim_launch(void (*kernel)(const Cell*), const Cell* arguments,
                               sim::Connect connect, const Segment* shared, unsigned blocks,
                               unsigned threads, bool cooperative, bool reverse, double seconds) {
    char* parked = cooperative ? (char*)malloc(blocks * shared->bytes) : nullptr;
    if (cooperative && !parked) return "out of host memory";
    char* segment = connect(&machine) - shared->anchor_offset;
    launch = {kernel, arguments, segment, parked, shared->bytes, cooperative, reverse};
    machine = {{}, {}, {threads, 1, 1}, {blocks, 1, 1}, false, barrier, shuffle, yield, fail};
    const auto run = cooperative ? run_blocks_together : run_blocks_in_turn;
    const Fault found = run_guarded(run, seconds);
    free(parked);
    if (!found.what) return nullptr;

    static char message[640];
    const int length = snprintf(message, sizeof message, "%s, in block %u, thread %u", found.what,
                                machine.block.x, machine.thread.x);
    if (found.line) snprintf(message + length, sizeof message - length, ", line %d", found.line);
    return message;
}
