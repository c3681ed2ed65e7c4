// What a compiled program and the scheduler know of each other. It is put before both.

namespace sim {

struct Index {
    unsigned x, y, z;
};

using Cell = unsigned long long;  // holds one argument, or one shuffled value

constexpr unsigned MATCH = 32;  // in place of a shuffle's lane: asks which lanes sent the same

// The scheduler's one instance, through which a kernel sees itself and waits for other threads.
struct Machine {
    Index thread, block, threads, blocks;
    bool progressed;  // whether anything has happened that could end another block's spin
    void (*barrier)(int line);
    Cell (*shuffle)(unsigned mask, Cell value, unsigned lane, int line);
    void (*sleep)(int line);
    void (*fail)(const char* what, int line);
};

// Gives a program its machine, and returns an address inside its shared memory: the anchor.
using Connect = char* (*)(Machine*);

}  // namespace sim

#define SIM_API extern "C" __attribute__((visibility("default")))
