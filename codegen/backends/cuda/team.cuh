// What generated kernels need of a block and of a grid. A unit takes only the paragraphs that it
// uses, so each holds one definition, comes before its uses and has no blank line.

// Neighbouring elements that move in one access.
template <class T, int N> struct __align__(sizeof(T) * N) lt_pack { T at[N]; };

template <class T> LT_INLINE T lt_exchange(T value, int lanes) {
    return (T)__shfl_xor_sync(0xffffffffu, +value, lanes);  // `+` widens what is below 32 bits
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
        while (!((*(volatile u32 *)arrivals ^ before) >> 31)) __nanosleep(20);
        __threadfence();
    }
    __syncthreads();
}
