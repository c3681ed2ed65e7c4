// What a generated unit needs of its team. As in elementary.h, a unit takes only the paragraphs
// that it uses.

// One thread's view of its team.
typedef struct lt_member {
    int rank, size;
    bool backwards;   // the way that it last went through its chunks
    bool must_pause;  // set for all members by the same barrier, when the team should shrink
    void (*barrier)(struct lt_member *);
    i64 (*clock)(void);  // in nanoseconds
    bool has_led;        // since the last barrier it had work that others had not, so they may sleep
} lt_member;

LT_INLINE i64 lt_smaller(i64 a, i64 b) { return a < b ? a : b; }

LT_INLINE i64 lt_larger(i64 a, i64 b) { return a > b ? a : b; }

LT_INLINE i64 lt_clamp(i64 x, i64 last) { return lt_smaller(lt_larger(x, 0), last); }

// For scalar loops, where a branch that is never taken costs far less than two conditional moves.
LT_INLINE i64 lt_clamp_rarely(i64 x, i64 last) {
    if (__builtin_expect((u64)x <= (u64)last, 1)) return x;
    __asm__ volatile("");  // keeps the branch
    return x < 0 ? 0 : last;
}

// Hides a constant. A compiler that sees which lanes a guard fails for splits them off into scalar
// code, where a mask would have been far cheaper.
LT_INLINE i32 lt_opaque(i32 x) {
    __asm__("" : "+r"(x));
    return x;
}

LT_INLINE void lt_barrier(lt_member *member) {
    if (member->size > 1) member->barrier(member);
}

// The first chunk of this member's strip, or with `next` of the following member's.
LT_INLINE i64 lt_strip(const lt_member *member, i64 chunks, int next) {
    return chunks * (member->rank + next) / member->size;
}

typedef union lt_argument {
    void *pointer;
    bool as_bool;
    i8 as_i8; i16 as_i16; i32 as_i32; i64 as_i64;
    u8 as_u8; u16 as_u16; u32 as_u32; u64 as_u64;
    f32 as_f32; f64 as_f64;
} lt_argument;

// A kernel with the pointers and scalars that it had when it was queued.
typedef struct lt_task {
    void (*run)(const lt_argument *, i64 chunk);
    lt_argument arguments[LT_ARGUMENTS];
} lt_task;

typedef struct lt_queue {
    int count;
    bool periodic;
    i64 chunks;
    lt_task tasks[LT_DEPTH];
} lt_queue;

// Runs the queued tasks in one pass over memory. Task t needs its predecessors to have finished
// the neighbouring chunks, so it follows t chunks behind, and stops t chunks short of each border
// with another member. The wedges that this leaves are filled in after a barrier.
static void lt_flush(lt_queue *queue, lt_member *member) {
    const i64 count = queue->count, chunks = queue->chunks;
    if (!count) return;
    const i64 first = lt_strip(member, chunks, 0), last = lt_strip(member, chunks, 1);
    const bool border_before = queue->periodic || first > 0;
    const bool border_after = queue->periodic || last < chunks;
    for (i64 front = first; front < last + count - 1; front++)
        for (i64 t = 0; t < count; t++) {
            const i64 chunk = front - t;
            if (chunk >= first + t * border_before && chunk < last - t * border_after)
                queue->tasks[t].run(queue->tasks[t].arguments, chunk);
        }
    lt_barrier(member);
    if (border_before)
        for (i64 t = 1; t < count; t++)
            for (i64 chunk = first - t; chunk < first + t; chunk++)
                queue->tasks[t].run(queue->tasks[t].arguments, (chunk + chunks) % chunks);
    lt_barrier(member);
    queue->count = 0;
}

// A library call. Every member makes it, with the operands, the results and any workspace.
typedef struct lt_routine {
    void (*run)(const void *plan, void *const *arrays, lt_member *);
    const void *plan;
} lt_routine;

// Hands out a member's strip in pieces. Successive kernels go opposite ways, so that each starts
// on what the last one left in cache.
typedef struct lt_cursor {
    i64 low, high, step, first, last;
    bool backwards;
} lt_cursor;

LT_INLINE lt_cursor lt_turn(lt_member *member, i64 chunks, i64 step) {
    const i64 low = lt_strip(member, chunks, 0), high = lt_strip(member, chunks, 1);
    return (lt_cursor){low, high, step, 0, 0, member->backwards ^= 1};
}

LT_INLINE bool lt_advance(lt_cursor *at) {
    at->first = at->backwards ? lt_larger(at->high - at->step, at->low) : at->low;
    at->last = at->high;
    at->high = at->first;
    return at->first < at->last;
}

// How many lanes of a mask are set.
LT_INLINE i32 lt_count_i32(const i32 *mask, i32 lanes) {
    i32 count = 0;
#pragma omp simd reduction(+ : count)
    for (i32 lane = 0; lane < lanes; lane++) count += mask[lane];
    return count;
}

LT_INLINE i32 lt_count_i64(const i64 *mask, i32 lanes) {
    i64 count = 0;
#pragma omp simd reduction(+ : count)
    for (i32 lane = 0; lane < lanes; lane++) count += mask[lane];
    return count;
}
