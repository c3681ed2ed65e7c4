// Weighted windows on a periodic grid of complex numbers: their sums, and the transpose of that. A
// window's row is contiguous, so it is read as whole vectors, whose spare cells have no weight.
// RANK, WIDTH and vectors.h come before this text.

#include <stdbool.h>

// A grid of fewer than three axes has leading ones of length one.
enum {
    PLANES = RANK > 2 ? WIDTH : 1,
    ROWS = RANK > 1 ? WIDTH : 1,
    VECTORS = (2 * WIDTH + LANES - 1) / LANES,
    SPAN = VECTORS * LANES / 2,  // cells in a row's vectors
    SIDE = 16 / sizeof(real),
};

typedef real Narrow __attribute__((vector_size(16)));

typedef struct { i64 is_spreading, members, stack, batch, count, lengths[3]; } Plan;

typedef struct {
    i64 count, lengths[3];
    const i32 *order, *starts;
    const real *weights[RANK];
} Windows;

// The part of the grid's first real axis that a member may write.
typedef struct { i64 low, high; } Slab;

LT_INLINE i64 start(const Windows *w, i64 point, int axis) {
    if (axis < 3 - RANK) return 0;
    return lt_clamp(w->starts[point * RANK + axis - (3 - RANK)], w->lengths[axis] - 1);
}

LT_INLINE real weight(const Windows *w, i64 point, int axis, int k) {
    return axis < 3 - RANK ? 1 : w->weights[axis - (3 - RANK)][point * WIDTH + k];
}

LT_INLINE i64 wrapped(i64 cell, i64 length) { return cell < length ? cell : cell - length; }

LT_INLINE bool owns(Slab slab, i64 cell) { return slab.low <= cell && cell < slab.high; }

// Most windows are plain: no row wraps, and a vector may be read from anywhere in their weights.
LT_INLINE bool is_inside(const Windows *w, i64 point) {
    return start(w, point, 2) + SPAN <= w->lengths[2] &&
           start(w, point, 1) + ROWS <= w->lengths[1] && point + LANES < w->count;
}

// The last axis's weights from number `first` on, each twice.
LT_INLINE void row_weights(Vector *to, const Windows *w, i64 point, int first, bool is_plain) {
    const real *weights = w->weights[RANK - 1] + point * WIDTH;
    if (is_plain) {
        WHOLLY for (int v = 0; v < VECTORS; v++) {
            const Vector read = *(Unaligned *)(weights + v * LANES / 2);
            Mask is_own = {0};
            WHOLLY for (int k = 0; k < LANES; k++) is_own[k] = -(v * LANES + k < 2 * WIDTH);
            to[v] = (Vector)((Mask)zipped(read, read, 0) & is_own);
        }
        return;
    }
    real doubled[2 * SPAN] = {0};
    for (int k = lt_larger(first, 0); k < lt_smaller(first + SPAN, WIDTH); k++)
        doubled[2 * (k - first)] = doubled[2 * (k - first) + 1] = weights[k];
    __builtin_memcpy(to, doubled, sizeof doubled);
}

// Of the part of a window that lies in the SPAN columns from `column`.
LT_INLINE Vector summed(const Windows *w, const Complex *grid, i64 point, i64 column, int first,
                        bool is_plain) {
    const i64 *n = w->lengths, plane = start(w, point, 0), row = start(w, point, 1);
    Vector sums[VECTORS] = {0}, weights[VECTORS], total = {0};
    for (int i = 0; i < PLANES; i++) {
        const Complex *cells = grid + wrapped(plane + i, n[0]) * n[1] * n[2] + column;
        Vector part[VECTORS] = {0};
        WHOLLY for (int j = 0; j < ROWS; j++) {
            const i64 at = is_plain ? row + j : wrapped(row + j, n[1]);
            const Unaligned *from = (Unaligned *)(cells + at * n[2]);
            WHOLLY for (int v = 0; v < VECTORS; v++) part[v] += weight(w, point, 1, j) * from[v];
        }
        WHOLLY for (int v = 0; v < VECTORS; v++) sums[v] += weight(w, point, 0, i) * part[v];
    }
    row_weights(weights, w, point, first, is_plain);
    WHOLLY for (int v = 0; v < VECTORS; v++) total += weights[v] * sums[v];
    return total;
}

static void interpolate(Windows windows, const Complex *grid, Complex *restrict samples, i64 low,
                        i64 high) {
    const Windows *w = &windows;
    const i64 length = w->lengths[2];
    for (i64 point = low; point < high; point++) {
        const i64 column = start(w, point, 2), near = lt_smaller(column, length - SPAN);
        union { Vector whole; Narrow parts[LANES / SIDE]; } sum = {0};
        if (__builtin_expect(is_inside(w, point), 1))
            sum.whole = summed(w, grid, point, column, 0, true);
        else  // as far as the row's end, and then perhaps its beginning
            for (i64 at = near; at < column + WIDTH; at += SPAN)
                sum.whole += summed(w, grid, point, wrapped(at, length), at - column, false);
        Narrow pairs = sum.parts[0];
        WHOLLY for (int k = 1; k < LANES / SIDE; k++) pairs += sum.parts[k];
        Complex total = {pairs[0], pairs[1]};
        for (int k = 2; k < SIDE; k += 2) total.re += pairs[k], total.im += pairs[k + 1];
        samples[lt_clamp(w->order[point], w->count - 1)] = total;
    }
}

LT_INLINE void add(const Windows *w, Complex *grid, Slab slab, i64 point, Vector value, i64 column,
                   int first, bool is_plain) {
    const i64 *n = w->lengths, plane = start(w, point, 0), row = start(w, point, 1);
    Vector terms[VECTORS];
    real factors[ROWS];
    row_weights(terms, w, point, first, is_plain);
    WHOLLY for (int v = 0; v < VECTORS; v++) terms[v] *= value;
    WHOLLY for (int j = 0; j < ROWS; j++) factors[j] = weight(w, point, 1, j);
    for (int i = 0; i < PLANES; i++) {
        if (RANK == 3 && !owns(slab, wrapped(plane + i, n[0]))) continue;
        Complex *cells = grid + wrapped(plane + i, n[0]) * n[1] * n[2] + column;
        Vector scaled[VECTORS];
        WHOLLY for (int v = 0; v < VECTORS; v++) scaled[v] = weight(w, point, 0, i) * terms[v];
        WHOLLY for (int j = 0; j < ROWS; j++) {
            const i64 at = is_plain ? row + j : wrapped(row + j, n[1]);
            if (RANK == 2 && !is_plain && !owns(slab, at)) continue;
            Unaligned *to = (Unaligned *)(cells + at * n[2]);
            WHOLLY for (int v = 0; v < VECTORS; v++) to[v] += factors[j] * scaled[v];
        }
    }
}

enum { SPLIT = RANK == 3 ? 0 : 1 };  // the axis that is cut into slabs
enum { AHEAD = 16 };                 // points, by which a sample is asked for early

// Every cell gets its terms in the order of the points, so the bits do not depend on the slabs.
static void spread(Windows windows, const Complex *samples, Complex *grid, Slab slab) {
    const Windows *w = &windows;
    const i64 length = w->lengths[2], layer = length * (SPLIT ? 1 : w->lengths[1]);
    __builtin_memset(grid + slab.low * layer, 0, (slab.high - slab.low) * layer * sizeof *grid);
    for (i64 point = 0; point < w->count; point++) {
        const i64 top = start(w, point, SPLIT), end = top + WIDTH;
        if ((top >= slab.high || end <= slab.low) && end - w->lengths[SPLIT] <= slab.low) continue;
        __builtin_prefetch(samples + w->order[lt_smaller(point + AHEAD, w->count - 1)]);
        const Complex sample = samples[lt_clamp(w->order[point], w->count - 1)];
        const Vector value = zipped(sample.re - (Vector){0}, sample.im - (Vector){0}, 0);
        const i64 column = start(w, point, 2), near = lt_smaller(column, length - SPAN);
        const bool is_own = RANK != 2 || (slab.low <= top && end <= slab.high);
        if (__builtin_expect(is_own && is_inside(w, point), 1))
            add(w, grid, slab, point, value, column, 0, true);
        else
            for (i64 at = near; at < column + WIDTH; at += SPAN)
                add(w, grid, slab, point, value, wrapped(at, length), at - column, false);
    }
}

// Slabs partition the axis whatever the points' order, and have equal work if they are sorted.
static Slab slab_of(const Windows *w, const lt_member *member) {
    const i64 length = w->lengths[SPLIT];
    Slab slab = {0, 0};
    for (int rank = 1; rank <= member->rank + 1; rank++) {
        slab.low = slab.high;
        const i64 point = w->count * rank / member->size;
        const i64 middle = point < w->count ? start(w, point, SPLIT) + WIDTH / 2 : length;
        slab.high = lt_smaller(lt_larger(slab.low, middle), length);
    }
    return slab;
}

// `arrays` are the values, the order, the starts, each axis's weights, and the result.
void lt_grid(const Plan *plan, void *const *arrays, lt_member *member) {
    const lt_member own = {member->rank, lt_smaller(member->size, plan->members)};
    if (own.rank >= own.size) return;
    const i64 count = plan->count, *n = plan->lengths, cells = n[0] * n[1] * n[2];
    const i64 grids = plan->stack * plan->batch;
    // Members take whole grids while there are enough to go round, and share each of the others.
    const i64 whole = grids - grids % own.size;
    for (i64 g = 0; g < grids; g++) {
        if (g < whole && g / (whole / own.size) != own.rank) continue;
        const lt_member team = g < whole ? (lt_member){0, 1} : own;
        const i64 first = g / plan->batch * count;
        Windows w = {count, {n[0], n[1], n[2]}};
        w.order = (i32 *)arrays[1] + first, w.starts = (i32 *)arrays[2] + first * RANK;
        for (int axis = 0; axis < RANK; axis++)
            w.weights[axis] = (real *)arrays[3 + axis] + first * WIDTH;
        const Complex *from = arrays[0];
        Complex *to = arrays[3 + RANK];
        if (!plan->is_spreading) {
            const i64 low = lt_strip(&team, count, 0), high = lt_strip(&team, count, 1);
            interpolate(w, from + g * cells, to + g * count, low, high);
        } else {
            const Slab slab = slab_of(&w, &team);
            if (slab.low < slab.high) spread(w, from + g * count, to + g * cells, slab);
        }
    }
}
