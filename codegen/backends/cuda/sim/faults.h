// Runs a function so that a bad access, a trap or an endless loop ends it with a message, and
// leaves the process as it was.

#include <setjmp.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifndef sigev_notify_thread_id
#define sigev_notify_thread_id _sigev_un._tid
#endif

static const int SIGNALS[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE, SIGVTALRM};
constexpr int SIGNAL_COUNT = sizeof SIGNALS / sizeof *SIGNALS;

static struct sigaction usual_actions[SIGNAL_COUNT];
static sigjmp_buf escape;
static long guarded_thread;
static volatile sig_atomic_t guarding;

static struct Fault {
    const char* what;
    int line;  // 0 if unknown
} fault;

[[noreturn]] static void fail(const char* what, int line) {
    guarding = false;
    fault = {what, line};
    siglongjmp(escape, 1);
}

static void on_signal(int number, siginfo_t* details, void*) {
    if (guarding && syscall(SYS_gettid) == guarded_thread) {
        if (number == SIGVTALRM) fail("still running at the time limit", 0);
        // Clang leaves the copy of a whole vector unchecked, and x86 then faults with no address.
        if (number == SIGSEGV && details->si_code == SI_KERNEL)
            fail("misaligned access or wild pointer", 0);
        fail(number == SIGSEGV || number == SIGBUS ? "out-of-bounds access" : "trap", 0);
    }
    if (number == SIGVTALRM) return;
    // The crash is not the kernel's. It happens again on return, and meets its usual handler.
    for (int i = 0; i < SIGNAL_COUNT; i++)
        if (SIGNALS[i] == number) sigaction(number, &usual_actions[i], nullptr);
}

static Fault run_guarded(void (*work)(), double seconds) {
    // A fiber that has overflowed its stack has no room for the handler.
    static char handler_stack[1 << 17];
    stack_t stack = {}, usual_stack;
    stack.ss_sp = handler_stack;
    stack.ss_size = sizeof handler_stack;
    sigaltstack(&stack, &usual_stack);

    struct sigaction action = {};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;  // a jump out leaves nothing blocked
    for (int i = 0; i < SIGNAL_COUNT; i++) sigaction(SIGNALS[i], &action, &usual_actions[i]);

    // Processor time, so that a busy machine does not fail a good kernel.
    sigevent event = {};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = SIGVTALRM;
    event.sigev_notify_thread_id = guarded_thread = syscall(SYS_gettid);
    timer_t timer;
    const bool timed = timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer) == 0;
    const itimerspec limit = {{}, {time_t(seconds), long((seconds - time_t(seconds)) * 1e9)}};

    fault = {};
    if (!sigsetjmp(escape, 0)) {
        guarding = true;
        if (timed) timer_settime(timer, 0, &limit, nullptr);
        work();
        guarding = false;
    }

    if (timed) timer_delete(timer);
    for (int i = 0; i < SIGNAL_COUNT; i++) sigaction(SIGNALS[i], &usual_actions[i], nullptr);
    sigaltstack(&usual_stack, nullptr);
    return fault;
}
