// A stable merge sort of each row, with NaN last. A block sorts a tile in shared memory, and then
// each pass merges pairs of runs, a tile of its output to a block. Where `keys` is null, only
// the positions are wanted.

#define KERNEL(name)                                                                            \
    extern "C" __global__ void __launch_bounds__(THREADS)                                       \
        name(const Key *old_keys, const i64 *old_order, Key *keys, i64 *order, i64 rows, i64 n, \
             i64 width)

static __device__ __forceinline__ bool before(Key a, Key b) { return a < b || (b != b && a == a); }

// How many of a sorted run come before `key`. Equal ones do if that run `is_earlier`.
static __device__ __forceinline__ int rank(const Key *run, int count, Key key, bool is_earlier) {
    int low = 0;
    while (low < count) {
        const int middle = (low + count) / 2;
        if (is_earlier ? !before(key, run[middle]) : before(run[middle], key)) low = middle + 1;
        else count = middle;
    }
    return low;
}

template <class T> static __device__ __forceinline__ T within(T x, T most) {
    return x < 0 ? 0 : x < most ? x : most;
}

// Short rows share a tile.
KERNEL(lt_sort_tiles) {
    __shared__ Key held[2][TILE];
    __shared__ short origins[2][ORDERS ? TILE : 1];
    const i64 per_row = (n + TILE - 1) / TILE, per_tile = n < TILE ? TILE / n : 1;
    for (i64 tile = blockIdx.x; tile / per_row * per_tile < rows; tile += gridDim.x) {
        const i64 row = tile / per_row * per_tile, column = tile % per_row * TILE;
        const i64 start = row * n + column;
        const int length = within<i64>(n - column, TILE);
        const int count = length * within(rows - row, per_tile);
        int side = 0;
        for (int k = threadIdx.x; k < count; k += THREADS) {
            held[0][k] = old_keys[start + k];
            if (ORDERS) origins[0][k] = k % length;
        }
        __syncthreads();
        for (int run = 1; run < length; run *= 2, side ^= 1) {
            for (int k = threadIdx.x; k < count; k += THREADS) {
                const int at = k % length, other = (at & -run) ^ run;
                const Key key = held[side][k];
                const Key *others = held[side] + (k - at + within(other, length));
                const int passed = rank(others, within(length - other, run), key, at & run);
                held[!side][k - (at & run) + passed] = key;
                if (ORDERS) origins[!side][k - (at & run) + passed] = origins[side][k];
            }
            __syncthreads();
        }
        for (int k = threadIdx.x; k < count; k += THREADS) {
            if (keys) keys[start + k] = held[side][k];
            if (ORDERS) order[start + k] = column + origins[side][k];
        }
        __syncthreads();
    }
}

// Each tile's share of two runs of `width` is found on the merge path (Odeh and others, 2012).
KERNEL(lt_merge_runs) {
    __shared__ Key held[TILE];
    __shared__ short origins[TILE];
    __shared__ i64 taken[2];  // from the first run, before each end of the tile
    const i64 per_row = (n + TILE - 1) / TILE;
    for (i64 tile = blockIdx.x; tile < rows * per_row; tile += gridDim.x) {
        const i64 column = tile % per_row * TILE, done = column % (2 * width);
        const i64 pair = tile / per_row * n + column - done, left = n - column + done;
        const i64 firsts = within(left, width), seconds = within(left - width, width);
        const int count = within<i64>(n - column, TILE);
        if (threadIdx.x < 2) {
            const i64 total = done + threadIdx.x * count;
            i64 low = within(total - seconds, firsts), high = within(total, firsts);
            while (low < high) {
                const i64 middle = (low + high) / 2;
                const Key second = old_keys[pair + firsts + total - middle - 1];
                if (before(second, old_keys[pair + middle])) high = middle;
                else low = middle + 1;
            }
            taken[threadIdx.x] = low;
        }
        __syncthreads();
        const int split = taken[1] - taken[0];
        const i64 first = pair + taken[0], second = pair + firsts + done - taken[0] - split;
        for (int k = threadIdx.x; k < count; k += THREADS)
            held[k] = old_keys[(k < split ? first : second) + k];
        __syncthreads();
        for (int k = threadIdx.x; k < count; k += THREADS) {
            const int to = k < split ? k + rank(held + split, count - split, held[k], false)
                                     : k - split + rank(held, split, held[k], true);
            origins[to] = k;
        }
        __syncthreads();
        for (int k = threadIdx.x; k < count; k += THREADS) {
            const int from = origins[k];
            if (keys) keys[pair + done + k] = held[from];
            if (ORDERS) order[pair + done + k] = old_order[(from < split ? first : second) + from];
        }
        __syncthreads();
    }
}
