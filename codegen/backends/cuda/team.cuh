// What generated kernels need of a block and of a grid. A unit takes only the paragraphs that it
// uses, so each holds one definition, comes before its uses and has no blank line.

// Neighbouring elements that move in one access.
template <class T, int N> struct __align__(sizeof(T) * N) lt_pack { T at[N]; };

template <class T> LT_INLINE T lt_exchange(T value, int lanes) {
    return (T)__shfl_xor_sync(0xffffffffu, +value, lanes);  // `+` widens what is below 32 bits
}

// Floats as integers, as x86 converts them: what does not fit gives the least value.
template <class T> LT_INLINE i32 lt_as_narrow(T x) {
    return fabs(x) < (T)0x1p31 ? (i32)x : -0x7fffffff - 1;
}

template <class T> LT_INLINE i64 lt_as_wide(T x) {
    return fabs(x) < (T)0x1p63 ? (i64)x : -0x7fffffffffffffffLL - 1;
}

template <class T> LT_INLINE u64 lt_as_unsigned(T x) {
    return x >= (T)0x1p63 ? lt_as_wide(x - (T)0x1p63) ^ 1ULL << 63 : lt_as_wide(x);
}

template <class T> LT_INLINE T lt_from(T value, int lane) {
    return (T)__shfl_sync(0xffffffffu, +value, lane);
}

// Each lane's value, folded after those of the lanes before it.
template <class T, class Fold> LT_INLINE T lt_scan(T value, Fold fold) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        const T earlier = lt_from(value, lane - distance);
        if (lane >= distance) value = fold(earlier, value);
    }
    return value;
}

// Folds each lane's value into its place, if it has one, in the order of the lanes. Of those that
// share a place, the first acts for all.
template <class M, class T, class Fold>
LT_INLINE void lt_scatter(M *array, i64 place, T value, Fold fold) {
    const int lane = threadIdx.x % 32;
#if __CUDA_ARCH__ >= 700
    const u32 peers = __match_any_sync(0xffffffffu, place);
#else
    u32 peers = 0;
    for (int k = 0; k < 32; k++) peers |= (u32)(lt_from(place, k) == place) << k;
#endif
    const bool leads = place >= 0 && __ffs(peers) - 1 == lane;
    T total = leads ? fold(array[place], value) : value;
    for (u32 rest = leads ? peers & peers - 1 : 0; __any_sync(0xffffffffu, rest); rest &= rest - 1) {
        const T next = lt_from(value, rest ? __ffs(rest) - 1 : lane);
        if (rest) total = fold(total, next);
    }
    if (leads) array[place] = total;
    __syncwarp();
}

LT_INLINE void *lt_fold_memory() {
    __shared__ u64 cells[LT_THREADS];
    return cells;
}

// Folds the values of COUNT threads that lie STRIDE apart, in an order that never changes. The
// first of them gets the result; if they span several warps, all do. Every thread must call it.
template <int COUNT, int STRIDE, class T, class Fold> LT_INLINE T lt_fold(T value, Fold fold) {
#pragma unroll
    for (int lanes = STRIDE; lanes < COUNT * STRIDE && lanes < 32; lanes *= 2)
        value = fold(value, lt_exchange(value, lanes));
    if (COUNT > 1 && COUNT * STRIDE > 32) {
        T *cells = (T *)lt_fold_memory();
        const int first = threadIdx.x & ~((COUNT - 1) * STRIDE), step = STRIDE > 32 ? STRIDE : 32;
        __syncthreads();  // the last fold's values may still be being read
        cells[threadIdx.x] = value;
        __syncthreads();
        value = cells[first];
#pragma unroll
        for (int k = step; k < COUNT * STRIDE; k += step) value = fold(value, cells[first + k]);
    }
    return value;
}

// For a grid whose blocks are all resident. Their increments add up to 2^31, so the last arrival
// flips the top bit and leaves the rest as they were.
LT_INLINE void lt_barrier(u32 *arrivals) {
    __syncthreads();
    if (gridDim.x > 1 && threadIdx.x == 0) {
        __threadfence();
        const u32 before = atomicAdd(arrivals, blockIdx.x ? 1u : 0x80000000u - (gridDim.x - 1));
        while (!((*(volatile u32 *)arrivals ^ before) >> 31)) {
#if __CUDA_ARCH__ >= 700
            __nanosleep(20);
#endif
        }
        __threadfence();
    }
    __syncthreads();
}

// Tells a conditional node whether to run its body. After Ctrl-C, all that follows is skipped.
extern "C" __device__ void cudaGraphSetConditional(u64 handle, u32 value);
LT_INLINE void lt_decide(const i64 *stop, i64 condition, i64 *skip, bool goes_on) {
    if (!stop) return;
    const bool is_stopped = *(const volatile i64 *)stop;
    if (is_stopped) *skip = -1;
    cudaGraphSetConditional(condition, goes_on && !is_stopped);
}
