// The part of CUDA C++ that generated kernels use, for a host compiler. Every program is built
// with it, so it includes nothing.

#define __CUDA_ARCH__ 800
#define __global__
#define __device__
#define __constant__ __attribute__((visibility("default")))  // or its contents would be folded
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition) ((void)0)
// This gathers all shared memory into the library's thread-local segment, which the scheduler
// poisons and swaps between blocks. `used` stops the compiler from assuming it starts as zero.
#define __shared__ __attribute__((used)) thread_local

#define threadIdx (sim::view().thread)
#define blockIdx (sim::view().block)
#define blockDim (sim::view().threads)
#define gridDim (sim::view().blocks)
#define SIM_INLINE static inline __attribute__((always_inline))
#define SIM_LINE int line = __builtin_LINE()

namespace sim {

static Machine* machine;
static __shared__ char anchor;

SIM_INLINE const Machine& view() { return *machine; }
SIM_INLINE unsigned lane() { return machine->thread.x % 32; }

template <class To, class From> SIM_INLINE To bits(From from) {
    To to = 0;
    __builtin_memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

template <class T> static T shuffle(unsigned mask, T value, unsigned lane, int line) {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8, "a shuffle moves 32 or 64 bits");
    return bits<T>(machine->shuffle(mask, bits<Cell>(value), lane, line));
}

// A letter for each type that a parameter may have.
template <class T> struct Code;
template <class T> struct Code<T*> { static constexpr char letter = 'P'; };
template <> struct Code<int> { static constexpr char letter = 'i'; };
template <> struct Code<long long> { static constexpr char letter = 'q'; };

template <class... A> static const char* signature(void (*)(A...)) {
    static const char letters[] = {Code<A>::letter..., 0};
    return letters;
}

template <class... A> static void call(void (*kernel)(A...), const Cell* cells) {
    struct Call {
        Call(void (*kernel)(A...), A... arguments) { kernel(arguments...); }
    };
    Call call{kernel, bits<A>(*cells++)...};  // braces evaluate from left to right
}

}  // namespace sim

SIM_API char* sim_connect(sim::Machine* machine) {
    sim::machine = machine;
    return &sim::anchor;
}

#define SIM_EXPORT(kernel)                                                          \
    SIM_API const char* sim_signature_##kernel() { return sim::signature(kernel); } \
    SIM_API void sim_run_##kernel(const sim::Cell* cells) { sim::call(kernel, cells); }

// The compiler's undefined-behaviour checks call these, with a record that starts with the place.
#define SIM_CHECK(name, what)                                                            \
    void sim_##name(const char* place) __asm__("__ubsan_handle_" #name "_abort");        \
    __attribute__((used, no_sanitize("undefined"))) void sim_##name(const char* place) { \
        sim::machine->fail(what, *(const int*)(place + sizeof(char*)));                  \
    }
SIM_CHECK(type_mismatch_v1, "misaligned access")
SIM_CHECK(out_of_bounds, "array index out of bounds")
SIM_CHECK(add_overflow, "signed overflow")
SIM_CHECK(sub_overflow, "signed overflow")
SIM_CHECK(mul_overflow, "signed overflow")
SIM_CHECK(negate_overflow, "signed overflow")
SIM_CHECK(divrem_overflow, "division by zero or signed overflow")
SIM_CHECK(float_cast_overflow, "a float is cast to an integer that cannot hold it")
SIM_CHECK(shift_out_of_bounds, "shift count out of range")

SIM_INLINE void __syncthreads(SIM_LINE) { sim::machine->barrier(line); }
SIM_INLINE void __nanosleep(unsigned, SIM_LINE) { sim::machine->sleep(line); }
SIM_INLINE void __threadfence() { __asm__ volatile("" ::: "memory"); }
// Lanes may meet in different calls of this, so it gives no line.
SIM_INLINE void __syncwarp(unsigned mask = ~0u) { sim::machine->shuffle(mask, 0, sim::lane(), 0); }

template <class T>
static T __shfl_sync(unsigned mask, T value, int from, int width = 32, SIM_LINE) {
    return sim::shuffle(mask, value, (sim::lane() & -width) + (from & (width - 1)), line);
}
template <class T>
static T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32, SIM_LINE) {
    unsigned own = sim::lane(), other = own + delta;
    return sim::shuffle(mask, value, other / width > own / width ? own : other, line);
}
template <class T>
static T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32, SIM_LINE) {
    unsigned own = sim::lane(), other = own ^ (flip & 31);
    return sim::shuffle(mask, value, other / width > own / width ? own : other, line);
}

template <class T> static unsigned __match_any_sync(unsigned mask, T value, SIM_LINE) {
    return sim::machine->shuffle(mask, sim::bits<sim::Cell>(value), sim::MATCH, line);
}
static inline bool __any_sync(unsigned mask, bool holds, SIM_LINE) {
    return __match_any_sync(mask, holds, line) != mask || holds;
}
SIM_INLINE int __ffs(unsigned bits) { return __builtin_ffs(bits); }

// A handle is the address of the condition.
extern "C" void cudaGraphSetConditional(unsigned long long handle, unsigned value) {
    *(unsigned*)handle = value != 0;
}
extern "C" void __assertfail(const char* text, const char*, unsigned, const char*, decltype(sizeof 0)) {
    sim::machine->fail(text, 0);
}

static inline unsigned atomicAdd(unsigned* address, unsigned value) {
    sim::machine->progressed |= value != 0;
    return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}

template <class T> SIM_INLINE T __ldg(const T* address) { return *address; }
template <class T> SIM_INLINE T __ldcg(const T* address) { return *address; }
SIM_INLINE unsigned __isGlobal(const void*) { return 1; }

SIM_INLINE float __int_as_float(int x) { return sim::bits<float>(x); }
SIM_INLINE int __float_as_int(float x) { return sim::bits<int>(x); }
SIM_INLINE double __longlong_as_double(long long x) { return sim::bits<double>(x); }
SIM_INLINE long long __double_as_longlong(double x) { return sim::bits<long long>(x); }

// As in CUDA, the plain name is overloaded for float.
#define SIM_MATH(name, doubles, floats, arguments) \
    extern "C" double name doubles noexcept;       \
    extern "C" float name##f floats noexcept;      \
    SIM_INLINE float name floats { return name##f arguments; }
#define SIM_UNARY(name) SIM_MATH(name, (double), (float x), (x))
#define SIM_BINARY(name) SIM_MATH(name, (double, double), (float x, float y), (x, y))

SIM_UNARY(sqrt) SIM_UNARY(cbrt) SIM_UNARY(fabs)
SIM_UNARY(floor) SIM_UNARY(ceil) SIM_UNARY(trunc) SIM_UNARY(rint)
SIM_UNARY(exp) SIM_UNARY(exp2) SIM_UNARY(expm1)
SIM_UNARY(log) SIM_UNARY(log2) SIM_UNARY(log10) SIM_UNARY(log1p)
SIM_UNARY(sin) SIM_UNARY(cos) SIM_UNARY(tan) SIM_UNARY(asin) SIM_UNARY(acos) SIM_UNARY(atan)
SIM_UNARY(sinh) SIM_UNARY(cosh) SIM_UNARY(tanh) SIM_UNARY(asinh) SIM_UNARY(acosh) SIM_UNARY(atanh)
SIM_UNARY(erf) SIM_UNARY(erfc) SIM_UNARY(lgamma)
SIM_BINARY(copysign) SIM_BINARY(fmod) SIM_BINARY(pow)
SIM_BINARY(atan2) SIM_BINARY(hypot) SIM_BINARY(nextafter)
SIM_MATH(fma, (double, double, double), (float x, float y, float z), (x, y, z))
