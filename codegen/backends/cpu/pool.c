// The process's threads. A barrier spins briefly, which costs a tenth of sleeping, and then sleeps,
// since spinning takes a whole time slice when two members share a core.
//
// A program's results do not depend on the size of its team, so a caller that finds the pool busy
// runs alone, and a team that keeps being descheduled is made smaller for a while.

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

enum {
    MAX_MEMBERS = 256,
    STACK_BYTES = 4 << 20,
    SPIN_NANOSECONDS = 150000,
};

typedef void Program(void *state, const lt_member *);

// A counter that threads wait on.
typedef struct {
    _Alignas(128) atomic_uint value;
    atomic_int sleepers;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
} Event;

static struct {
    atomic_flag is_busy;
    int members;  // the caller, and the workers that have been started
    _Alignas(128) Program *program;
    void *state;
    int size;
    atomic_bool may_spin;
    _Alignas(128) atomic_int arrived;
    Event released;
    Event started[MAX_MEMBERS];
} pool;

static i64 nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void relax(void) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void await(Event *event, unsigned old) {
    i64 deadline = 0;
    while (atomic_load_explicit(&pool.may_spin, memory_order_relaxed)) {
        for (int spins = 0; spins < 64; spins++, relax())
            if (atomic_load_explicit(&event->value, memory_order_acquire) != old) return;
        const i64 now = nanoseconds();
        if (!deadline) deadline = now + SPIN_NANOSECONDS;
        if (now > deadline) break;
    }
    pthread_mutex_lock(&event->mutex);
    event->sleepers++;
    while (event->value == old) pthread_cond_wait(&event->changed, &event->mutex);
    event->sleepers--;
    pthread_mutex_unlock(&event->mutex);
}

static void announce(Event *event) {
    event->value++;
    if (event->sleepers) {
        pthread_mutex_lock(&event->mutex);
        pthread_mutex_unlock(&event->mutex);
        pthread_cond_broadcast(&event->changed);
    }
}

static void barrier(const lt_member *member) {
    const unsigned phase = atomic_load_explicit(&pool.released.value, memory_order_relaxed);
    if (++pool.arrived < member->size) {
        await(&pool.released, phase);
    } else {
        atomic_store_explicit(&pool.arrived, 0, memory_order_relaxed);
        announce(&pool.released);
    }
}

static void take_part(int rank) {
    const lt_member member = {rank, pool.size, barrier, nanoseconds};
    pool.program(pool.state, &member);
    barrier(&member);
}

static void *work(void *argument) {
    Event *started = argument;
    for (unsigned calls = 0;; calls++) {
        await(started, calls);
        take_part(started - pool.started);
    }
}

static void clear(Event *event) {
    event->value = 0;
    event->sleepers = 0;
    pthread_mutex_init(&event->mutex, 0);
    pthread_cond_init(&event->changed, 0);
}

// Also runs in a forked child, which has none of its parent's workers.
static void reset(void) {
    atomic_flag_clear(&pool.is_busy);
    pool.members = 1;
    pool.arrived = 0;
    clear(&pool.released);
}

__attribute__((constructor)) static void initialise(void) {
    reset();
    pthread_atfork(0, 0, reset);
}

// Signals are left to the threads that Python knows.
static void grow(int size) {
    sigset_t all, previous;
    pthread_attr_t attributes;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    for (pthread_t thread; pool.members < size; pool.members++) {
        clear(&pool.started[pool.members]);
        if (pthread_create(&thread, &attributes, work, &pool.started[pool.members])) break;
    }
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &previous, 0);
}

// Runs `program` on a team of at most `size`, on a machine with this many usable cores.
void lt_launch(Program *program, void *state, int size, int cores) {
    if (size == 1 || atomic_flag_test_and_set(&pool.is_busy)) {
        program(state, &(lt_member){0, 1, barrier, nanoseconds});
        return;
    }
    if (pool.members < size) grow(size);
    pool.program = program;
    pool.state = state;
    pool.size = size < pool.members ? size : pool.members;
    atomic_store_explicit(&pool.may_spin, pool.size <= cores, memory_order_relaxed);
    for (int rank = 1; rank < pool.size; rank++) announce(&pool.started[rank]);
    take_part(0);
    atomic_flag_clear(&pool.is_busy);
}
