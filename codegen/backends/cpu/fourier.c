// Fourier transforms of many lines at once, one in each lane of a vector. A group of lines is
// copied into scratch memory, transformed there in place by decimation in frequency, and copied out
// in the right order. `real`, REAL_BYTES, LANES and MAX_RADIX are defined before this text.

#include <stdbool.h>

// Early enough for the points of a butterfly to stay in registers.
#define UNROLLED _Pragma("GCC unroll 7")

typedef real Vector __attribute__((vector_size(LANES * sizeof(real))));
typedef struct { Vector re, im; } Point;
typedef struct { real re, im; } Complex;

// The transform along the middle axis of an (outer, length, inner) array. Either side may be real,
// and then the other may hold only half of the spectrum.
typedef struct {
    i64 outer, length, inner, source_length, target_length, source_is_real, target_is_real;
    const Complex *roots;  // of unity, clockwise
    const i64 *radices;
    const i64 *places;  // of each frequency, once transformed
} Pass;

typedef struct {
    const void *source;
    void *between, *target;  // `between` takes the results of all passes but the last
    char *scratch;
    i64 scratch_bytes, count, is_inverse;
    const Pass *passes;
    f64 scale;
} Transform;

LT_INLINE Point plus(Point a, Point b) { return (Point){a.re + b.re, a.im + b.im}; }
LT_INLINE Point minus(Point a, Point b) { return (Point){a.re - b.re, a.im - b.im}; }
LT_INLINE Point times_minus_i(Point a) { return (Point){a.im, -a.re}; }
LT_INLINE Point times(Point a, Complex w) {
    return (Point){a.re * w.re - a.im * w.im, a.re * w.im + a.im * w.re};
}

// The plain transform of a few points. `roots[k * step]` is the kth of that many roots.
LT_INLINE void butterfly(const Point *x, Point *y, int radix, const Complex *roots, i64 step) {
    if (radix == 2) {
        y[0] = plus(x[0], x[1]), y[1] = minus(x[0], x[1]);
    } else if (radix == 4) {
        const Point even = plus(x[0], x[2]), odd = plus(x[1], x[3]);
        const Point across = minus(x[0], x[2]), turned = times_minus_i(minus(x[1], x[3]));
        y[0] = plus(even, odd), y[1] = plus(across, turned);
        y[2] = minus(even, odd), y[3] = minus(across, turned);
    } else {  // odd, so that points and frequencies pair up with their mirror images
        Point sums[MAX_RADIX / 2 + 1], gaps[MAX_RADIX / 2 + 1];
        y[0] = x[0];
        UNROLLED for (int j = 1; j <= radix / 2; j++) {
            sums[j] = plus(x[j], x[radix - j]), gaps[j] = minus(x[j], x[radix - j]);
            y[0] = plus(y[0], sums[j]);
        }
        UNROLLED for (int k = 1; k <= radix / 2; k++) {
            Point cosines = x[0], sines = {0};
            UNROLLED for (int j = 1, power = k; j <= radix / 2; j++) {
                const Complex w = roots[power * step];
                cosines.re += sums[j].re * w.re, cosines.im += sums[j].im * w.re;
                sines.re -= gaps[j].im * w.im, sines.im += gaps[j].re * w.im;
                power += power + k < radix ? k : k - radix;
            }
            y[k] = plus(cosines, sines), y[radix - k] = minus(cosines, sines);
        }
    }
}

// One butterfly in place, on points that lie `part` apart. Its kth result is turned k times.
LT_INLINE void turn(Point *at, i64 part, int radix, const Complex *roots, i64 step, i64 angle) {
    Point x[MAX_RADIX], y[MAX_RADIX];
    UNROLLED for (int k = 0; k < radix; k++) x[k].re = at[k * part].re, x[k].im = at[k * part].im;
    butterfly(x, y, radix, roots, step);
    UNROLLED for (int k = 0; k < radix; k++) {
        const Point result = k && angle ? times(y[k], roots[k * angle]) : y[k];
        at[k * part].re = result.re, at[k * part].im = result.im;
    }
}

// Turns each block of `span` points into `radix` blocks that can be transformed alone.
LT_INLINE void split(Point *line, i64 length, i64 span, int radix, const Complex *roots) {
    const i64 part = span / radix, blocks = length / span;
    for (Point *block = line; block < line + length; block += span) {
        turn(block, part, radix, roots, blocks * part, 0);
        for (i64 j = 1, angle = blocks; j < part && angle > 0; j++, angle += blocks)
            turn(block + j, part, radix, roots, blocks * part, angle);
    }
}

static void transform_lines(Point *line, const Pass *pass) {
    const i64 length = pass->length, *radix = pass->radices;
    for (i64 span = length; span > 1; span /= *radix++) {
        if (*radix == 4) split(line, length, span, 4, pass->roots);
        else if (*radix == 2) split(line, length, span, 2, pass->roots);
        else if (*radix == 3) split(line, length, span, 3, pass->roots);
        else if (*radix == 5) split(line, length, span, 5, pass->roots);
        else if (*radix == 7) split(line, length, span, 7, pass->roots);
        else split(line, length, span, *radix, pass->roots);
    }
}

// Where each lane's line starts. Spare lanes repeat the last line. Says whether all are adjacent.
static bool locate(i64 *starts, const Pass *pass, i64 length, i64 first) {
    for (int lane = 0; lane < LANES; lane++) {
        const i64 line = lt_smaller(first + lane, pass->outer * pass->inner - 1);
        starts[lane] = line / pass->inner * length * pass->inner + line % pass->inner;
    }
    return first % pass->inner + LANES <= pass->inner;
}

// An inverse transform is a forward one between conjugates, so `sign` is then -1.
LT_INLINE Point apart(const Complex *restrict from, real sign) {
    real re[LANES], im[LANES];
#pragma omp simd
    for (int lane = 0; lane < LANES; lane++) re[lane] = from[lane].re, im[lane] = from[lane].im;
    Point point;
    __builtin_memcpy(&point.re, re, sizeof re), __builtin_memcpy(&point.im, im, sizeof im);
    return (Point){point.re, point.im * sign};
}

LT_INLINE void together(Complex *restrict to, Point point, real scale, real sign) {
    real re[LANES], im[LANES];
    point = (Point){point.re * scale, point.im * (scale * sign)};
    __builtin_memcpy(re, &point.re, sizeof re), __builtin_memcpy(im, &point.im, sizeof im);
#pragma omp simd
    for (int lane = 0; lane < LANES; lane++) to[lane].re = re[lane], to[lane].im = im[lane];
}

// Transposes a square of 16-byte rows, which every processor does well.
enum { SIDE = 16 / sizeof(real) };
typedef real Row __attribute__((vector_size(16), aligned(sizeof(real))));
#if REAL_BYTES == 4
#define ZIP(a, b, k) (Row){a[k], b[k], a[k + 1], b[k + 1]}
#else
#define ZIP(a, b, k) (Row){a[k], b[k]}
#endif

LT_INLINE void transpose(Row *rows) {
    for (int round = 1; round < SIDE; round *= 2) {
        Row mixed[SIDE];
        for (int k = 0; k < SIDE / 2; k++) {
            const Row a = rows[k], b = rows[k + SIDE / 2];
            mixed[2 * k] = ZIP(a, b, 0), mixed[2 * k + 1] = ZIP(a, b, SIDE / 2);
        }
        for (int k = 0; k < SIDE; k++) rows[k] = mixed[k];
    }
}

// Copies lines of `count` numbers with `parts` reals each, a lane at a time. `places` reorders the
// points. Where the lines are contiguous, it goes by squares.
LT_INLINE void copy_lines(bool inwards, Point *line, real *array, const i64 *starts, i64 count,
                          i64 step, int parts, const i64 *places) {
#define AT(k) ((real *)(line + (inwards ? (k) / parts : places[(k) / parts])) + (k) % parts * LANES)
    const u64 squared = step == 1 ? count * parts / SIDE * SIDE : 0;
    for (int lane = 0; lane < LANES; lane += SIDE)
        for (u64 k = 0; k < squared; k += SIDE) {
            Row rows[SIDE], *outer[SIDE], *inner[SIDE];
            for (int r = 0; r < SIDE; r++) {
                outer[r] = (Row *)(array + starts[lane + r] * parts + k);
                inner[r] = (Row *)(AT(k / SIDE * SIDE + r) + lane);
                rows[r] = inwards ? *outer[r] : *inner[r];
            }
            transpose(rows);
            for (int r = 0; r < SIDE; r++) *(inwards ? inner[r] : outer[r]) = rows[r];
        }
    for (u64 k = squared; k < count * parts; k++)
        for (int lane = 0; lane < LANES; lane++) {
            real *outer = array + (starts[lane] + k / parts * step) * parts + k % parts;
            if (inwards) AT(k)[lane] = *outer;
            else *outer = AT(k)[lane];
        }
#undef AT
}

static void gather(Point *line, const void *source, const Pass *pass, i64 first, real sign) {
    i64 starts[LANES];
    const i64 count = pass->source_length, step = pass->inner;
    const bool are_adjacent = locate(starts, pass, count, first);
    const Complex *from = source;
    if (pass->source_is_real) {
        for (i64 j = 0; j < count; j++) line[j].im = (Vector){0};
        copy_lines(true, line, (real *)source, starts, count, step, 1, 0);
    } else if (are_adjacent) {
        for (i64 j = 0; j < count; j++) line[j] = apart(from + starts[0] + j * step, sign);
    } else {
        copy_lines(true, line, (real *)source, starts, count, step, 2, 0);
        for (i64 j = 0; sign < 0 && j < count; j++) line[j].im = -line[j].im;
    }
    if (pass->target_is_real) {  // as in NumPy, what cannot belong to a real signal is ignored
        line[0].im = (Vector){0};
        if (pass->length % 2 == 0) line[pass->length / 2].im = (Vector){0};
        for (i64 j = count; j < pass->length; j++)
            line[j] = (Point){line[pass->length - j].re, -line[pass->length - j].im};
    }
}

static void scatter(void *target, Point *line, const Pass *pass, i64 first, real scale, real sign) {
    i64 starts[LANES];
    const i64 count = pass->target_length, step = pass->inner, *places = pass->places;
    const bool are_adjacent = locate(starts, pass, count, first);
    Complex *to = target;
    if (pass->target_is_real) {
        for (i64 j = 0; j < count; j++) line[j].re *= scale;
        copy_lines(false, line, target, starts, count, step, 1, places);
    } else if (are_adjacent) {
        for (i64 j = 0; j < count; j++)
            together(to + starts[0] + j * step, line[places[j]], scale, sign);
    } else {
        for (i64 j = 0; (sign < 0 || scale != 1) && j < pass->length; j++)
            line[j] = (Point){line[j].re * scale, line[j].im * (scale * sign)};
        copy_lines(false, line, target, starts, count, step, 2, places);
    }
}

void lt_run(const Transform *transform, lt_member *member) {
    Point *line = (Point *)(transform->scratch + member->rank * transform->scratch_bytes);
    const real sign = transform->is_inverse ? -1 : 1;
    for (i64 k = 0; k < transform->count; k++) {
        const Pass *pass = transform->passes + k;
        const bool is_last = k + 1 == transform->count;
        const i64 groups = (pass->outer * pass->inner + LANES - 1) / LANES;
        for (i64 g = lt_strip(member, groups, 0); g < lt_strip(member, groups, 1); g++) {
            gather(line, k ? transform->between : transform->source, pass, g * LANES, sign);
            transform_lines(line, pass);
            void *target = is_last ? transform->target : transform->between;
            scatter(target, line, pass, g * LANES, is_last ? transform->scale : 1, sign);
        }
        if (!is_last) lt_barrier(member);
    }
}
