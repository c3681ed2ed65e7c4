// The process's threads. A barrier spins briefly, which costs a tenth of sleeping, and then sleeps,
// since spinning takes a whole time slice when two members share a core.
//
// A program's results do not depend on the size of its team, so a caller that finds the pool busy
// runs alone, and a team that keeps falling asleep at its barriers is halved for a while.

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

enum {
    MAX_MEMBERS = 256,
    STACK_BYTES = 4 << 20,
    SPIN_NANOSECONDS = 150000,
    // A machine is crowded if this many barriers within that time find sleepers.
    CROWDED_BARRIERS = 12,
    CROWDED_NANOSECONDS = 4 * SPIN_NANOSECONDS * CROWDED_BARRIERS,
    RETREAT_NANOSECONDS = 30000000,
};

typedef void Program(void *state, lt_member *);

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
    bool may_shrink, is_crowded;
    int limit;  // on a team's size, until `limit_ends`
    i64 limit_ends;
    // These belong to whichever member arrives last at a barrier.
    _Alignas(128) atomic_int arrived;
    int sleepy_barriers;
    i64 first_sleepy;
    Event released;
    Event started[MAX_MEMBERS];
} pool;

// When BLAS's threads meet ours, each call can lose a whole time slice. So it has none for as long
// as any program runs whose members share out its calls.
static struct {
    pthread_mutex_t mutex;
    int programs, threads;
    void (*set_threads)(int);
} blas;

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

static void note_sleepers(void) {
    const i64 now = nanoseconds();
    if (now - pool.first_sleepy > CROWDED_NANOSECONDS) {
        pool.first_sleepy = now;
        pool.sleepy_barriers = 0;
    }
    if (++pool.sleepy_barriers >= CROWDED_BARRIERS) pool.is_crowded = true;
}

static void meet(int size, bool has_led) {
    const unsigned phase = atomic_load_explicit(&pool.released.value, memory_order_relaxed);
    if (++pool.arrived < size) {
        await(&pool.released, phase);
    } else {
        atomic_store_explicit(&pool.arrived, 0, memory_order_relaxed);
        if (pool.released.sleepers && pool.may_shrink && !has_led) note_sleepers();
        announce(&pool.released);
    }
}

static void barrier(lt_member *member) {
    meet(member->size, member->has_led);
    member->has_led = false;
    member->must_pause = pool.is_crowded;
}

static void take_part(int rank) {
    lt_member member = {rank, pool.size, false, false, barrier, nanoseconds};
    pool.program(pool.state, &member);
    meet(member.size, member.has_led);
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
    pthread_mutex_init(&blas.mutex, 0);
    if (blas.programs) blas.set_threads(blas.threads);
    blas.programs = 0;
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

// A program, the largest team that it may have, and the machine's usable cores.
typedef struct {
    Program *program;
    intptr_t size, cores, may_shrink;
    int (*get_blas_threads)(void);  // if they are to be taken away
    void (*set_blas_threads)(int);
} Job;

static bool launch(const Job *job, void *state) {
    int size = job->size;
    if (size == 1 || atomic_flag_test_and_set(&pool.is_busy)) {
        job->program(state, &(lt_member){0, 1, false, false, barrier, nanoseconds});
        return false;
    }
    pool.may_shrink = job->may_shrink;
    if (job->may_shrink && size > pool.limit && nanoseconds() < pool.limit_ends) size = pool.limit;
    if (pool.members < size) grow(size);
    pool.program = job->program;
    pool.state = state;
    pool.size = size < pool.members ? size : pool.members;
    atomic_store_explicit(&pool.may_spin, pool.size <= job->cores, memory_order_relaxed);
    for (int rank = 1; rank < pool.size; rank++) announce(&pool.started[rank]);
    take_part(0);
    const bool was_crowded = pool.is_crowded;
    if (was_crowded) {
        pool.limit = (pool.size + 1) / 2;
        pool.limit_ends = nanoseconds() + RETREAT_NANOSECONDS;
        pool.is_crowded = false;
        pool.sleepy_barriers = 0;
    }
    atomic_flag_clear(&pool.is_busy);
    return was_crowded;
}

// Says whether crowding may have made the program pause early.
bool lt_launch(const Job *job, void *state) {
    if (!job->set_blas_threads) return launch(job, state);
    pthread_mutex_lock(&blas.mutex);
    if (!blas.programs) blas.threads = job->get_blas_threads();
    blas.set_threads = job->set_blas_threads;
    if (!blas.programs++) blas.set_threads(1);
    pthread_mutex_unlock(&blas.mutex);
    const bool was_crowded = launch(job, state);
    pthread_mutex_lock(&blas.mutex);
    if (!--blas.programs) blas.set_threads(blas.threads);
    pthread_mutex_unlock(&blas.mutex);
    return was_crowded;
}
