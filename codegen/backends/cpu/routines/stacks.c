// Calls BLAS, LAPACK and NumPy's sorts for each item of a row-major stack. Their addresses are in the
// plan, so nothing is linked. The libraries are column-major, and see a matrix as its transpose.
// Their integers may have 32 bits or 64, and on a little-endian machine an i64 serves both.

static i64 cut(i64 length, i64 piece, i64 pieces, bool is_triangle) {
    const f64 share = is_triangle ? __builtin_sqrt((f64)piece / pieces) : (f64)piece / pieces;
    const i64 at = (i64)(length * share + NARROWEST / 2) & -NARROWEST;
    return piece == pieces ? length : lt_smaller(at, length);
}

void lt_each(const Stack *s, char *const *arrays, lt_member *member) {
    const i64 parts = s->row_pieces * s->column_pieces, pieces = s->stack_pieces * parts;
    for (i64 p = lt_strip(member, pieces, 0); p < lt_strip(member, pieces, 1); p++) {
        const i64 stack = p / parts, row = p % parts / s->column_pieces;
        const i64 column = p % s->column_pieces;
        Item item;
        item.first_row = cut(s->m, row, s->row_pieces, s->is_triangle);
        item.rows = cut(s->m, row + 1, s->row_pieces, s->is_triangle) - item.first_row;
        item.first_column = cut(s->n, column, s->column_pieces, false);
        item.columns = cut(s->n, column + 1, s->column_pieces, false) - item.first_column;
        for (int k = 0; s->piece_bytes && k < MAX_REGIONS; k++)
            item.regions[k] = arrays[s->count] + p * s->piece_bytes + s->regions[k];
        const i64 last = s->batch * (stack + 1) / s->stack_pieces;
        for (i64 number = s->batch * stack / s->stack_pieces; number < last; number++) {
            for (int k = 0; k < s->count; k++)
                item.arrays[k] = arrays[k] + number * s->item_bytes[k];
            s->one(s, &item);
        }
        member->has_led = pieces < member->size;
    }
}

// Fortran takes every argument by address, so a function's type says only how many it has.
typedef const void *A;
#define CALL(number, ...) ((void (*)(TYPES(__VA_ARGS__)))s->functions[number])(__VA_ARGS__)
#define TYPES(...) PICK(__VA_ARGS__, A15, A14, A13, , A11, , A9, A8, , A6, A5)
#define PICK(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, chosen, ...) chosen
#define A5 A, A, A, A, A
#define A6 A5, A
#define A8 A6, A, A
#define A9 A8, A
#define A11 A9, A, A
#define A13 A11, A, A
#define A14 A13, A
#define A15 A14, A
#define AT(count) (&(i64){count})

static i64 real_bytes(const Stack *s) { return s->kind == 'c' ? s->bytes / 2 : s->bytes; }

// One, and further on zero and minus one, whether they are read as real or complex.
static const char *one(const Stack *s) {
    static const f32 singles[] = {1, 0, 0, -1, 0};
    static const f64 doubles[] = {1, 0, 0, -1, 0};
    return real_bytes(s) == 4 ? (const char *)singles : (const char *)doubles;
}

void lt_product(const Stack *s, const Item *x) {
    const bool flips_a = s->flags[0], flips_b = s->flags[1];
    const char *a = x->arrays[0] + x->first_row * (flips_a ? 1 : s->k) * s->bytes;
    const char *b = x->arrays[1] + x->first_column * (flips_b ? s->k : 1) * s->bytes;
    char *c = x->arrays[2] + (x->first_row * s->n + x->first_column) * s->bytes;
    CALL(0, flips_b ? "T" : "N", flips_a ? "T" : "N", &x->columns, &x->rows, &s->k, one(s), b,
         flips_b ? &s->k : &s->n, a, flips_a ? &s->m : &s->k, one(s) + real_bytes(s), c, &s->n);
}

LT_INLINE void transpose_by(int parts, i64 to_bytes, i64 from_bytes, void *to, const void *from,
                            i64 rows, i64 columns, i64 step) {
    for (i64 first = 0; first < rows; first += 32)
        for (i64 j = 0; j < columns; j++)
            for (i64 i = first; i < lt_smaller(first + 32, rows); i++)
                for (int part = 0; part < parts; part++) {
                    const i64 at = (i * step + j) * parts + part;
                    const i64 place = (j * rows + i) * parts + part;
                    const f64 x = from_bytes == 4 ? ((f32 *)from)[at] : ((f64 *)from)[at];
                    if (to_bytes == 4) ((f32 *)to)[place] = x;
                    else ((f64 *)to)[place] = x;
                }
}

// Between reals of these sizes. The rows of `from` lie `step` elements apart.
static void convert(int parts, i64 to_bytes, i64 from_bytes, void *to, const void *from, i64 rows,
                    i64 columns, i64 step) {
    const i64 usual = parts == 1 && to_bytes == from_bytes ? to_bytes : 0;
    if (usual == 8) transpose_by(1, 8, 8, to, from, rows, columns, step);
    else if (usual == 4) transpose_by(1, 4, 4, to, from, rows, columns, step);
    else transpose_by(parts, to_bytes, from_bytes, to, from, rows, columns, step);
}

static void transpose(const Stack *s, void *to, const void *from, i64 rows, i64 columns, i64 step) {
    convert(1 + (s->kind == 'c'), real_bytes(s), real_bytes(s), to, from, rows, columns, step);
}

// Vectors are found in double precision, as by NumPy, or they might have other signs.
static i64 working_bytes(const Stack *s) { return s->flags[0] ? 8 : real_bytes(s); }

static void take_in(const Stack *s, void *to, const void *from) {
    convert(1 + (s->kind == 'c'), working_bytes(s), real_bytes(s), to, from, s->m, s->n, s->n);
}

static void hand_out(const Stack *s, int parts, void *to, const void *from, i64 rows, i64 columns) {
    convert(parts, real_bytes(s), working_bytes(s), to, from, columns, rows, rows);
}

// Iterative methods may never return from infinities and NaN.
static bool is_finite(const Stack *s, const char *values, i64 count) {
    const i64 reals = count * s->bytes / real_bytes(s);
    int faults = 0;
    if (real_bytes(s) == 4)
        for (i64 k = 0; k < reals; k++) faults |= ((const f32 *)values)[k] * 0 != 0;
    else
        for (i64 k = 0; k < reals; k++) faults |= ((const f64 *)values)[k] * 0 != 0;
    return !faults;
}

// A decomposition's last result says whether it succeeded. If not, the others are NaN.
static void report(const Stack *s, const Item *x, bool has_succeeded) {
    *x->arrays[s->count - 1] = has_succeeded;
    for (int k = 1; !has_succeeded && k < s->count - 1; k++)
        memset(x->arrays[k], 0xFF, s->item_bytes[k]);
}

// The factors are kept transposed, and the pivots count from zero.
void lt_lu(const Stack *s, const Item *x) {
    i32 *found = (i32 *)x->regions[0], *pivots = (i32 *)x->arrays[2];
    transpose(s, x->arrays[1], x->arrays[0], s->n, s->n, s->n);
    CALL(0, &s->n, &s->n, x->arrays[1], &s->n, found, AT(0));
    const int words = s->n > 1 && !found[1] ? 2 : 1;  // of each, as none is zero
    for (i64 k = 0; k < s->n; k++) pivots[k] = found[k * words] - 1;
}

void lt_cholesky(const Stack *s, const Item *x) {
    const i64 n = s->n, bytes = s->bytes;
    i64 status = 0;
    for (i64 i = 0; i < n; i++) {
        memcpy(x->arrays[1] + i * n * bytes, x->arrays[0] + i * n * bytes, (i + 1) * bytes);
        memset(x->arrays[1] + (i * n + i + 1) * bytes, 0, (n - i - 1) * bytes);
    }
    CALL(0, "U", &n, x->arrays[1], &n, &status);
    report(s, x, !status);
}

// Copies this item's columns of the right-hand sides to the result, and gives the first.
static char *copy_columns(const Stack *s, const Item *x) {
    const i64 start = x->first_column * s->bytes, row = s->n * s->bytes;
    char *to = x->arrays[s->count - 1] + start, *from = x->arrays[s->count - 2] + start;
    if (x->columns == s->n) return memcpy(to, from, s->m * row);
    for (i64 i = 0; i < s->m; i++) memcpy(to + i * row, from + i * row, x->columns * s->bytes);
    return to;
}

static void exchange(const Stack *s, const Item *x, char *b, const i32 *pivots, bool backwards) {
    for (i64 step = 0; step < s->m; step++) {
        const i64 i = backwards ? s->m - 1 - step : step, j = lt_clamp(pivots[i], s->m - 1);
        u32 *own = (u32 *)(b + i * s->n * s->bytes), *other = (u32 *)(b + j * s->n * s->bytes);
        for (i64 k = 0; i != j && k < x->columns * s->bytes / 4; k++) {
            const u32 word = own[k];
            own[k] = other[k], other[k] = word;
        }
    }
}

typedef struct { bool lower, unit, flips; } Triangle;

// Solves with the block of `size` rows at `a`. Halving it leaves nearly all the work to products,
// which run several times as fast as `trsm`.
static void substitute_block(const Stack *s, const Item *x, const char *a, char *b, i64 size,
                             Triangle t) {
    const char *side = t.lower ? "U" : "L", *diagonal = t.unit ? "U" : "N";
    if (s->n == 1) return CALL(0, side, t.flips ? "N" : "T", diagonal, &size, a, &s->m, b, AT(1));
    if (size <= NARROWEST || x->columns < NARROWEST)
        return CALL(1, "R", side, t.flips ? "T" : "N", diagonal, &x->columns, &size, one(s), a,
                    &s->m, b, &s->n);
    const i64 half = (size / 2 + 7) & -8, sizes[] = {half, size - half};
    const char *blocks[] = {a, a + half * (s->m + 1) * s->bytes};
    const char *corner = a + half * (t.lower ? s->m : 1) * s->bytes;
    char *parts[] = {b, b + half * s->n * s->bytes};
    const int first = t.lower == t.flips, second = !first;
    substitute_block(s, x, blocks[first], parts[first], sizes[first], t);
    CALL(2, "N", t.flips ? "T" : "N", &x->columns, &sizes[second], &sizes[first],
         one(s) + 3 * real_bytes(s), parts[first], &s->n, corner, &s->m, one(s), parts[second],
         &s->n);
    substitute_block(s, x, blocks[second], parts[second], sizes[second], t);
}

static void substitute(const Stack *s, const Item *x, char *b, bool lower, bool unit, bool flips) {
    substitute_block(s, x, x->arrays[0], b, s->m, (Triangle){lower, unit, flips});
}

void lt_exchange(const Stack *s, const Item *x) {
    exchange(s, x, copy_columns(s, x), (const i32 *)x->arrays[0], s->flags[0]);
}

void lt_triangular(const Stack *s, const Item *x) {
    substitute(s, x, copy_columns(s, x), s->flags[0], s->flags[1], s->flags[2]);
}

void lt_lu_solve(const Stack *s, const Item *x) {
    const bool flips = s->flags[0];
    char *b = copy_columns(s, x);
    if (!flips) exchange(s, x, b, (const i32 *)x->arrays[1], false);
    substitute(s, x, b, flips, !flips, !flips);
    substitute(s, x, b, !flips, flips, !flips);
    if (flips) exchange(s, x, b, (const i32 *)x->arrays[1], true);
}

// This and the next two give LAPACK what NumPy gives it, so that their vectors have the same signs.
void lt_eigh(const Stack *s, const Item *x) {
    const bool has_vectors = s->flags[0], lower = s->flags[1];
    const i64 n = s->n, *room = &s->flags[2];
    const i64 *reals = AT(2 * n * n * has_vectors + 5 * n + 1), *integers = AT(5 * n + 3);
    const char *job = has_vectors ? "V" : "N", *side = lower ? "L" : "U";
    char *const *own = x->regions;
    i64 status = 0;
    for (i64 i = 0; i < n; i++)
        status |= !is_finite(s, x->arrays[0] + (i * n + i * !lower) * s->bytes, lower ? i + 1 : n - i);
    take_in(s, own[0], x->arrays[0]);
    if (!status && s->kind == 'c')
        CALL(0, job, side, &n, own[0], &n, own[4], own[1], room, own[2], reals, own[3],
             integers, &status);
    else if (!status)
        CALL(0, job, side, &n, own[0], &n, own[4], own[1], room, own[3], integers, &status);
    hand_out(s, 1, x->arrays[1], own[4], 1, n);
    if (has_vectors) hand_out(s, 1 + (s->kind == 'c'), x->arrays[2], own[0], n, n);
    report(s, x, !status);
}

void lt_svd(const Stack *s, const Item *x) {
    const bool has_vectors = s->flags[0], is_full = s->flags[1];
    const i64 m = s->m, n = s->n, left = is_full ? m : s->k, right = is_full ? n : s->k;
    const char *job = !has_vectors ? "N" : is_full ? "A" : "S";
    char *const *own = x->regions, *values = own[6];
    i64 status = !is_finite(s, x->arrays[0], m * n);
    take_in(s, own[0], x->arrays[0]);
    if (!status && s->kind == 'c')
        CALL(0, job, &m, &n, own[0], &m, values, own[4], &m, own[5], &right, own[1], &s->flags[2],
             own[2], own[3], &status);
    else if (!status)
        CALL(0, job, &m, &n, own[0], &m, values, own[4], &m, own[5], &right, own[1], &s->flags[2],
             own[3], &status);
    hand_out(s, 1, x->arrays[1 + has_vectors], values, 1, s->k);
    if (has_vectors) {
        hand_out(s, 1 + (s->kind == 'c'), x->arrays[1], own[4], m, left);
        hand_out(s, 1 + (s->kind == 'c'), x->arrays[3], own[5], right, n);
    }
    report(s, x, !status);
}

// R has `k` rows.
void lt_qr(const Stack *s, const Item *x) {
    const i64 m = s->m, n = s->n, k = s->k, *room = &s->flags[1];
    char *const *own = x->regions, *r = x->arrays[s->count - 2];
    transpose(s, own[0], x->arrays[0], m, n, n);
    CALL(0, &m, &n, own[0], &m, own[2], own[1], room, AT(0));
    transpose(s, r, own[0], n, k, m);
    for (i64 i = 1; i < k; i++) memset(r + i * n * s->bytes, 0, lt_smaller(i, n) * s->bytes);
    if (s->flags[0]) {
        CALL(1, &m, &k, AT(lt_smaller(m, n)), own[0], &m, own[2], own[1], room, AT(0));
        transpose(s, x->arrays[1], own[0], k, m, m);
    }
    report(s, x, true);
}

static void sort(const Stack *s, void *values, i64 count) {
    ((int (*)(void *, i64, void *))s->functions[0])(values, count, 0);
}

void lt_sort(const Stack *s, const Item *x) {
    sort(s, memcpy(x->arrays[1], x->arrays[0], s->n * s->bytes), s->n);
}

// An integer that orders as the element does, from the top bit down. Zeros tie, and NaN is last.
LT_INLINE u64 key_of(const char *element, i64 bytes, i64 kind) {
    const u64 top = 1ULL << 63, infinity = bytes == 4 ? 0xFFULL << 55 : 0x7FFULL << 52;
    const u64 word = bytes == 1   ? *(const u8 *)element
                     : bytes == 2 ? *(const u16 *)element
                     : bytes == 4 ? *(const u32 *)element
                                  : *(const u64 *)element;
    const u64 bits = word << (64 - 8 * bytes), size = bits & ~top;
    if (kind != 'f') return kind == 'i' ? bits ^ top : bits;
    return size > infinity ? -1 : bits & top ? top - size : top + size;
}

// The stable order, by a sort of integers: each has a key's high bits, and below them a position.
// Runs that tie in those are then sorted in the same way by the rest.
LT_INLINE void order_by(const Stack *s, const Item *x, i64 bytes, i64 kind) {
    const char *restrict values = x->arrays[0];
    u64 *restrict order = (u64 *)x->arrays[1];
    const i64 n = s->n, width = 64 - __builtin_clzll(n);
    const u64 low = (1ULL << width) - 1;
    u64 least = -1, varying = 0;
    for (i64 k = 0; k < n; k++) {
        order[k] = key_of(values + k * bytes, bytes, kind);
        least = order[k] < least ? order[k] : least;
    }
    for (i64 k = 0; k < n; k++) varying |= order[k] - least;
    const int spare = __builtin_clzll(varying | 1);  // bits that tell no keys apart
    for (i64 k = 0; k < n; k++) order[k] = ((order[k] - least) << spare & ~low) | k;
    sort(s, order, n);
    for (i64 first = 0, last; varying << spare & low && first < n; first = last) {
        for (last = first + 1; last < n && (order[last] ^ order[first]) <= low;) last++;
        if (last == first + 1) continue;
        for (i64 k = first; k < last; k++) {
            const u64 at = order[k] & low, key = key_of(values + at * bytes, bytes, kind);
            order[k] = ((key - least) << spare & low) << width | at;
        }
        sort(s, order + first, last - first);
    }
    for (i64 k = 0; k < n; k++) order[k] &= low;
}

void lt_order(const Stack *s, const Item *x) {
    if (s->kind == 'f' && s->bytes == 8) order_by(s, x, 8, 'f');
    else if (s->kind == 'f') order_by(s, x, 4, 'f');
    else order_by(s, x, s->bytes, s->kind);
}

// A function of k doubles, for each of the m elements.
void lt_special(const Stack *s, const Item *x) {
    for (i64 i = x->first_row; i < x->first_row + x->rows; i++) {
        f64 v[3], y;
        for (int k = 0; k < s->k; k++)
            v[k] = s->bytes == 4 ? ((f32 *)x->arrays[k])[i] : ((f64 *)x->arrays[k])[i];
        if (s->k == 1) y = ((f64(*)(f64, int))s->functions[0])(v[0], 0);
        else if (s->k == 2) y = ((f64(*)(f64, f64, int))s->functions[0])(v[0], v[1], 0);
        else y = ((f64(*)(f64, f64, f64, int))s->functions[0])(v[0], v[1], v[2], 0);
        if (s->bytes == 4) ((f32 *)x->arrays[s->k])[i] = y;
        else ((f64 *)x->arrays[s->k])[i] = y;
    }
}
