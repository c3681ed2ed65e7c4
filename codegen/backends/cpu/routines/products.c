// Real matrix products, for processors with 32 vector registers. A block of B is packed to stay in
// L2, a few rows of A to stay in L1, and their product is summed in tiles of registers: Goto and van
// de Geijn, ACM TOMS 34 (2008). `real`, LANES, TERMS and BLOCK_COLUMNS are defined before this text.

#define UNROLLED _Pragma("GCC unroll 8")

typedef real Vector __attribute__((vector_size(LANES * sizeof(real)), aligned(sizeof(real))));

// Of a tile. Rows of A are kept a little more than TERMS apart, so that they fall on other sets.
enum { ROWS = 8, VECTORS = 3, COLUMNS = VECTORS * LANES, PITCH = TERMS + 16 };

typedef struct {
    const real *a, *b;  // packed
    real *c;
    i64 c_step, rows, columns, terms;
    bool adds;
    const real *coming;  // part of the rows of A that come next, to be fetched meanwhile
    i64 coming_step;
} Tile;

LT_INLINE void multiply_by(int vectors, bool flips, const Tile *t) {
    Vector sums[ROWS][VECTORS];
    UNROLLED for (int r = 0; r < ROWS; r++)
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[r][v] = (Vector){0};
            __builtin_prefetch(t->c + r * t->c_step + v * LANES, 1);
        }
    _Pragma("GCC unroll 2") for (i64 p = 0; p < t->terms; p++) {
        const Vector *b = (const Vector *)t->b + p * vectors;
        __builtin_prefetch(t->coming + p * t->coming_step, 0, 2);
        UNROLLED for (int v = 0; v < vectors; v++) __builtin_prefetch(b + 8 * vectors + v);
        UNROLLED for (int r = 0; r < ROWS; r++)
            UNROLLED for (int v = 0; v < vectors; v++)
                sums[r][v] += t->a[flips ? p * ROWS + r : r * PITCH + p] * b[v];
    }
    real spare[ROWS][COLUMNS];
    const bool is_whole = t->rows == ROWS && t->columns == vectors * LANES;
    real *const to = is_whole ? t->c : spare[0];
    const i64 step = is_whole ? t->c_step : COLUMNS, adds = is_whole && t->adds;
    UNROLLED for (int r = 0; r < ROWS; r++)
        UNROLLED for (int v = 0; v < vectors; v++) {
            Vector *place = (Vector *)(to + r * step) + v;
            *place = adds ? *place + sums[r][v] : sums[r][v];
        }
    for (i64 r = 0; !is_whole && r < t->rows; r++) {
        real *restrict row = t->c + r * t->c_step;
        _Pragma("omp simd") for (i64 j = 0; j < t->columns; j++)
            row[j] = t->adds ? row[j] + spare[r][j] : spare[r][j];
    }
}

LT_INLINE i64 vectors_for(i64 columns) { return (lt_smaller(columns, COLUMNS) + LANES - 1) / LANES; }

static void multiply(int vectors, bool flips, const Tile *t) {
    if (vectors == 3) flips ? multiply_by(3, true, t) : multiply_by(3, false, t);
    else if (vectors == 2) flips ? multiply_by(2, true, t) : multiply_by(2, false, t);
    else flips ? multiply_by(1, true, t) : multiply_by(1, false, t);
}

// Into panels as wide as a tile. What fills the last vector is zero, as denormals would be slow.
static void pack_columns(real *to, const real *b, i64 step, bool flips, i64 terms, i64 columns) {
    const i64 last = (columns - 1) / COLUMNS * COLUMNS, width = vectors_for(columns - last) * LANES;
    for (i64 p = 0; p < terms; p++) {
        real *end = to + last * terms + p * width;
        *(Vector *)(end + width - LANES) = (Vector){0};
        for (i64 j = 0; !flips && j < last; j += COLUMNS)
            UNROLLED for (int v = 0; v < VECTORS; v++)
                ((Vector *)(to + j * terms))[p * VECTORS + v] = ((Vector *)(b + p * step + j))[v];
        if (!flips) memcpy(end, b + p * step + last, (columns - last) * sizeof(real));
    }
    for (i64 j = 0; flips && j < columns; j += ROWS) {
        const i64 first = j / COLUMNS * COLUMNS, own = first < last ? COLUMNS : width;
        real *panel = to + first * terms + j - first;
        for (i64 p = 0, count = lt_smaller(ROWS, columns - j); p < terms; p++)
            UNROLLED for (int r = 0; r < ROWS; r++)
                if (r < count) panel[p * own + r] = b[(j + r) * step + p];
    }
}

static void pack_rows(real *to, const real *a, i64 step, bool flips, i64 terms, i64 rows) {
    if (rows < ROWS) memset(to, 0, ROWS * PITCH * sizeof(real));
    for (i64 r = 0; !flips && r < rows; r++) memcpy(to + r * PITCH, a + r * step, terms * sizeof *a);
    for (i64 p = 0; flips && p < terms; p++)
        if (rows == ROWS) memcpy(to + p * ROWS, a + p * step, ROWS * sizeof *a);
        else memcpy(to + p * ROWS, a + p * step, rows * sizeof *a);
}

// The length of equal parts that are at most `most`, and a multiple of `unit`.
static i64 evenly(i64 length, i64 most, i64 unit) {
    const i64 units = (length + most - 1) / most * unit;
    return (length + units - 1) / units * unit;
}

// A matrix times its own transpose is computed below the diagonal, and mirrored.
void lt_product(const Stack *s, const Item *x) {
    const bool flips_a = s->flags[0], flips_b = s->flags[1];
    const i64 a_row = flips_a ? 1 : s->k, a_term = flips_a ? s->m : 1;
    const i64 b_column = flips_b ? s->k : 1, b_term = flips_b ? 1 : s->n;
    const i64 bottom = x->first_row + x->rows;
    const i64 right = s->is_triangle ? bottom : x->first_column + x->columns;
    const real *a = (real *)x->arrays[0], *b = (real *)x->arrays[1];
    real *c = (real *)x->arrays[2], *rows = (real *)x->regions[0], *block = (real *)x->regions[1];
    if (!x->rows) return;
    const i64 run = evenly(s->k, TERMS, 1);
    const i64 width = evenly(right - x->first_column, BLOCK_COLUMNS, COLUMNS);
    for (i64 left = x->first_column; left < right; left += width)
        for (i64 p = 0; p < s->k; p += run) {
            const i64 terms = lt_smaller(run, s->k - p), end = lt_smaller(left + width, right);
            const real *own = b + p * b_term + left * b_column;
            pack_columns(block, own, b_term * b_column, flips_b, terms, end - left);
            for (i64 i = x->first_row; i < bottom; i += ROWS) {
                const i64 count = lt_smaller(ROWS, bottom - i);
                const i64 stop = s->is_triangle ? lt_smaller(end, i + count) : end;
                own = a + i * a_row + p * a_term;
                if (left < stop) pack_rows(rows, own, a_row * a_term, flips_a, terms, count);
                for (i64 j = left, turn = 0; j < stop; j += COLUMNS, turn++)
                    multiply(vectors_for(end - j), flips_a, &(Tile){
                        rows, block + (j - left) * terms, c + i * s->n + j, s->n, count,
                        lt_smaller(COLUMNS, end - j), terms, p > 0,
                        own + (ROWS + turn % ROWS) * a_row, a_term});
            }
        }
    for (i64 first = x->first_row; s->is_triangle && first < bottom; first += NARROWEST)
        for (i64 j = 0; j < lt_smaller(first + NARROWEST, bottom); j++)
            for (i64 i = lt_larger(first, j + 1); i < lt_smaller(first + NARROWEST, bottom); i++)
                c[j * s->n + i] = c[i * s->n + j];
}
