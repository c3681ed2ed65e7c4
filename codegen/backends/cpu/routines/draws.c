// Random numbers from one of NumPy's bit generators, by NumPy's own functions where it exports them.

// What `Variates` of routine.py calls a stream.
typedef struct {
    void *bits;
    i64 has_spare;
    double spare;
} Stream;

typedef void Fill(void *bits, i64 count, double *out);
typedef void FillBounded(void *bits, u64 offset, u64 span, i64 count, bool is_masked, u64 *out);

static Stream *stream_of(const Item *item) { return *(Stream **)item->arrays[0]; }

void lt_reals(const Stack *s, const Item *item) {
    ((Fill *)s->functions[0])(stream_of(item)->bits, s->m, (double *)item->arrays[1]);
}

void lt_integers(const Stack *s, const Item *item) {
    const u64 span = *(u64 *)item->arrays[1];
    FillBounded *fill = s->functions[0];
    fill(stream_of(item)->bits, 0, span, s->m, s->flags[0], (u64 *)item->arrays[2]);
}

// Marsaglia's polar method gives two at a time, and `RandomState` keeps the first for later.
void lt_polar(const Stack *s, const Item *item) {
    Stream *stream = stream_of(item);
    double *out = (double *)item->arrays[1];
    for (i64 k = 0; k < s->m; k++, stream->has_spare ^= 1) {
        out[k] = stream->spare;
        stream->spare = 0;
        for (double u[2]; !stream->has_spare;) {
            ((Fill *)s->functions[0])(stream->bits, 2, u);
            const double x = 2 * u[0] - 1, y = 2 * u[1] - 1;
            const volatile double xx = x * x, yy = y * y;  // each rounded, not fused with the sum
            const double square = xx + yy;
            if (square >= 1 || square == 0) continue;
            const double scale = __builtin_sqrt(-2 * __builtin_log(square) / square);
            stream->spare = scale * x;
            out[k] = scale * y;
            break;
        }
    }
}
