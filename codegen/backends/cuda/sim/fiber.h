// Switches between stacks: in a few instructions on x86-64, and through ucontext elsewhere.

#include <stddef.h>
#include <ucontext.h>

#if defined(__x86_64__) && !defined(SIM_UCONTEXT)

using Context = void*;  // the stack pointer, below the registers that a call must preserve

extern "C" __attribute__((visibility("hidden"))) void switch_context(Context* from, Context* to);
__asm__(R"(
    .pushsection .text
    .globl switch_context
    .hidden switch_context
switch_context:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov (%rsi), %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rax
    jmp *%rax
    .popsection
)");

static void start_context(Context* context, char* stack, size_t size, void (*entry)()) {
    void** top = (void**)(stack + size);
    top[-1] = nullptr;  // where a return address would be, which keeps the stack aligned
    top[-2] = (void*)entry;
    *context = top - 8;
}

#else

using Context = ucontext_t;

static void switch_context(Context* from, Context* to) { swapcontext(from, to); }

static void start_context(Context* context, char* stack, size_t size, void (*entry)()) {
    getcontext(context);
    context->uc_stack.ss_sp = stack;
    context->uc_stack.ss_size = size;
    context->uc_link = nullptr;
    makecontext(context, entry, 0);
}

#endif
