// Fourier transforms of many lines at once, one in each lane of a vector. A group of lines is
// copied into scratch memory, transformed there in place by decimation in frequency, and copied out
// in the right order. `real`, REAL_BYTES, LANES and MAX_RADIX are defined before this text.

#include <stdbool.h>

// Early enough for the points of a butterfly to stay in registers.
#define UNROLLED _Pragma("GCC unroll 7")
#define WHOLLY _Pragma("GCC unroll 16")

typedef struct { real re, im; } Complex;
typedef real Vector __attribute__((vector_size(LANES * sizeof(real))));
typedef __typeof__(_Generic((real)0, float: (i32)0, default: (i64)0)) Bits;
typedef Bits Mask __attribute__((vector_size(sizeof(Vector))));
typedef real Unaligned __attribute__((vector_size(sizeof(Vector)), aligned(sizeof(real))));
typedef struct { Vector re, im; } Point;

// Alternates the lanes of `a` and `b`, from lane `first` of each.
LT_INLINE Vector zipped(Vector a, Vector b, int first) {
#ifdef __clang__
    Vector both;
    WHOLLY for (int k = 0; k < LANES; k++) both[k] = k % 2 ? b[first + k / 2] : a[first + k / 2];
    return both;
#else
    Mask choice = {0};
    WHOLLY for (int k = 0; k < LANES; k++) choice[k] = k % 2 * LANES + first + k / 2;
    return __builtin_shuffle(a, b, choice);
#endif
}


// An (outer, length, inner) array, within the operand, the result or the workspace.
typedef struct { i64 array, offset, length, inner, is_real; } Side;

// With a `sign`, a transform along the middle axis. Either side may be real, and then the other may
// hold only half of the spectrum. Without one, it mixes each element with its mirror image.
typedef struct {
    Side source, target;
    i64 outer, length, sign, period, half;
    f64 scale;
    union {
        struct {
            const Complex *roots;  // of unity, clockwise
            const i64 *radices;
            const i64 *places;     // of each frequency, once transformed
            const Complex *turns;  // by which a (length, inner) result is multiplied, if any
        };
        struct { const Complex *weights, *mirror_weights; };
    };
} Pass;

typedef struct {
    i64 count, members, line_bytes;
    Pass passes[];
} Transform;

LT_INLINE Point plus(Point a, Point b) { return (Point){a.re + b.re, a.im + b.im}; }
LT_INLINE Point minus(Point a, Point b) { return (Point){a.re - b.re, a.im - b.im}; }
LT_INLINE Point times_minus_i(Point a) { return (Point){a.im, -a.re}; }
LT_INLINE Point times(Point a, Complex w) {
    return (Point){a.re * w.re - a.im * w.im, a.re * w.im + a.im * w.re};
}

LT_INLINE Point product(Point a, Point w) {
    return (Point){a.re * w.re - a.im * w.im, a.re * w.im + a.im * w.re};
}

LT_INLINE Vector backwards(Vector x) {
    real lanes[LANES], reversed[LANES];
    __builtin_memcpy(lanes, &x, sizeof x);
#pragma omp simd
    for (int lane = 0; lane < LANES; lane++) reversed[lane] = lanes[LANES - 1 - lane];
    __builtin_memcpy(&x, reversed, sizeof x);
    return x;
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
LT_INLINE void split(Point *first, Point *end, i64 span, int radix, const Pass *pass) {
    const i64 part = span / radix, blocks = pass->length / span;
    const Complex *roots = pass->roots;
    for (Point *block = first; block < end; block += span) {
        turn(block, part, radix, roots, blocks * part, 0);
        for (i64 j = 1, angle = blocks; j < part && angle > 0; j++, angle += blocks)
            turn(block + j, part, radix, roots, blocks * part, angle);
    }
}

enum { CACHED_POINTS = 16384 / sizeof(Point) };

// A block that is larger than the nearest cache is split once, and its parts are finished in turn.
static void transform_block(Point *block, i64 length, const i64 *radix, const Pass *pass) {
    Point *end = block + length;
    for (i64 span = length; span > 1; span /= *radix++) {
        if (span < length && length > CACHED_POINTS) {
            for (; block < end; block += span) transform_block(block, span, radix, pass);
            return;
        }
        if (*radix == 4) split(block, end, span, 4, pass);
        else if (*radix == 2) split(block, end, span, 2, pass);
        else if (*radix == 3) split(block, end, span, 3, pass);
        else if (*radix == 5) split(block, end, span, 5, pass);
        else if (*radix == 7) split(block, end, span, 7, pass);
        else split(block, end, span, *radix, pass);
    }
}

// Where each lane's line starts. Spare lanes repeat the last line. Says whether all are adjacent.
static bool locate(i64 *starts, const Pass *pass, i64 length, i64 inner, i64 first) {
    const i64 lines = pass->outer * pass->source.inner - first;
    i64 column = first % inner, start = first / inner * length * inner;
    const bool are_adjacent = column + LANES <= inner;
    for (int lane = 0; lane < LANES; lane++) {
        starts[lane] = start + column;
        if (lane + 1 < lines && ++column == inner) column = 0, start += length * inner;
    }
    return are_adjacent;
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

// `copy_lines` for contiguous, complex lines that fill a vector, by squares of whole vectors, so
// that each cache line is visited once. The last square may overlap. It also scales the two parts.
LT_INLINE void copy_long_lines(bool inwards, Point *line, Complex *array, const i64 *starts,
                               i64 count, const i64 *places, real re, real im) {
    for (i64 next = 0; next < count; next += LANES / 2) {
        const i64 j = lt_smaller(next, count - LANES / 2);
        Vector rows[LANES], mixed[LANES];
        WHOLLY for (int k = 0; k < LANES; k++) {
            if (inwards) rows[k] = *(Unaligned *)(array + starts[k] + j);
            else if (k % 2) rows[k] = line[places[j + k / 2]].im * im;
            else rows[k] = line[places[j + k / 2]].re * re;
        }
        WHOLLY for (int round = 1; round < LANES; round *= 2) {
            WHOLLY for (int k = 0; k < LANES; k++)
                mixed[k] = zipped(rows[k / 2], rows[k / 2 + LANES / 2], k % 2 * LANES / 2);
            WHOLLY for (int k = 0; k < LANES; k++) rows[k] = mixed[k];
        }
        WHOLLY for (int k = 0; k < LANES; k++) {
            if (!inwards) *(Unaligned *)(array + starts[k] + j) = rows[k];
            else if (k % 2) line[j + k / 2].im = rows[k] * im;
            else line[j + k / 2].re = rows[k] * re;
        }
    }
}

static void gather(Point *line, const void *source, const Pass *pass, i64 first, real sign) {
    i64 starts[LANES];
    const i64 count = pass->source.length, step = pass->source.inner;
    const bool are_adjacent = locate(starts, pass, count, step, first);
    const Complex *from = source;
    if (pass->source.is_real) {
        for (i64 j = 0; j < count; j++) line[j].im = (Vector){0};
        copy_lines(true, line, (real *)source, starts, count, step, 1, 0);
    } else if (are_adjacent) {
        for (i64 j = 0; j < count; j++) line[j] = apart(from + starts[0] + j * step, sign);
    } else if (step == 1 && 2 * count >= LANES) {
        copy_long_lines(true, line, (Complex *)from, starts, count, 0, 1, sign);
    } else {
        copy_lines(true, line, (real *)source, starts, count, step, 2, 0);
        for (i64 j = 0; sign < 0 && j < count; j++) line[j].im = -line[j].im;
    }
    if (pass->target.is_real) {  // as in NumPy, what cannot belong to a real signal is ignored
        line[0].im = (Vector){0};
        if (pass->length % 2 == 0) line[pass->length / 2].im = (Vector){0};
        for (i64 j = count; j < pass->length; j++)
            line[j] = (Point){line[pass->length - j].re, -line[pass->length - j].im};
    }
}

static void scatter(void *target, Point *line, const Pass *pass, i64 first, real scale, real sign) {
    i64 starts[LANES];
    const i64 count = pass->target.length, step = pass->target.inner, *places = pass->places;
    const bool are_adjacent = locate(starts, pass, count, step, first);
    Complex *to = target;
    if (pass->target.is_real) {
        for (i64 j = 0; j < count; j++) line[j].re *= scale;
        copy_lines(false, line, target, starts, count, step, 1, places);
    } else if (are_adjacent) {
        for (i64 j = 0; j < count; j++)
            together(to + starts[0] + j * step, line[places[j]], scale, sign);
    } else if (step == 1 && 2 * count >= LANES) {
        copy_long_lines(false, line, to, starts, count, places, scale, scale * sign);
    } else {
        for (i64 j = 0; (sign < 0 || scale != 1) && j < pass->length; j++)
            line[j] = (Point){line[j].re * scale, line[j].im * (scale * sign)};
        copy_lines(false, line, target, starts, count, step, 2, places);
    }
}

static void turn_results(Point *line, const Pass *pass, i64 first) {
    i64 starts[LANES];
    const i64 step = pass->target.inner;
    const bool are_adjacent = locate(starts, pass, 0, step, first);
    for (i64 j = 1; j < pass->length; j++) {
        const Complex *turns = pass->turns + j * step;
        Complex own[LANES];
        for (int lane = 0; !are_adjacent && lane < LANES; lane++) own[lane] = turns[starts[lane]];
        Point *point = line + pass->places[j];
        *point = product(*point, apart(are_adjacent ? turns + starts[0] : own, 1));
    }
}

// The element `j` of a line whose first is at `start`. Beyond its end it is zero.
LT_INLINE Complex element(const Pass *pass, const void *source, i64 start, i64 j) {
    if (pass->half == 2 && j == pass->period) j = 0;
    if (j >= pass->source.length) return (Complex){0, 0};
    const i64 at = start + j * pass->source.inner;
    if (pass->source.is_real) return (Complex){((const real *)source)[at], 0};
    const Complex x = ((const Complex *)source)[at];
    return (Complex){x.re, pass->half == 1 && (!j || 2 * j == pass->length) ? 0 : x.im};
}

LT_INLINE void mix_one(const Pass *pass, void *target, const void *source, i64 outer, i64 j) {
    const i64 inner = pass->source.inner;
    const Complex w = pass->weights ? pass->weights[j] : (Complex){1, 0};
    for (i64 i = 0; i < inner; i++) {
        const i64 start = outer * pass->source.length * inner + i;
        Complex y = element(pass, source, start, j);
        if (pass->weights) y = (Complex){y.re * w.re - y.im * w.im, y.re * w.im + y.im * w.re};
        if (pass->period) {
            const i64 mirror = j || pass->period < pass->length ? pass->period - j : 0;
            const Complex x = element(pass, source, start, mirror), v = pass->mirror_weights[j];
            y.re += x.re * v.re + x.im * v.im, y.im += x.re * v.im - x.im * v.re;
        }
        if (pass->half == 2 && (!j || 2 * j == pass->length)) y.im = 0;
        const i64 at = (outer * pass->target.length + j) * inner + i;
        if (pass->target.is_real) ((real *)target)[at] = y.re;
        else ((Complex *)target)[at] = y;
    }
}

LT_INLINE void mix_vector(const Pass *pass, Complex *to, const Complex *from, i64 j) {
    Point y = product(apart(from + j, 1), apart(pass->weights + j, 1));
    if (pass->period) {
        const Point x = apart(from + pass->period - j - (LANES - 1), -1);
        const Point mirrored = {backwards(x.re), backwards(x.im)};
        y = plus(y, product(mirrored, apart(pass->mirror_weights + j, 1)));
    }
    together(to + j, y, 1, 1);
}

// The elements from `first` to `last` of one line. Those between its ends go by vectors.
static void mix(const Pass *pass, void *target, const void *source, i64 outer, i64 first, i64 last) {
    const Side *from = &pass->source, *to = &pass->target;
    const bool is_plain = from->inner == 1 && pass->weights && pass->period != pass->length;
    const i64 low = lt_larger(first, pass->period > 0);
    const i64 high = lt_smaller(last, pass->period ? pass->period : from->length);
    for (i64 j = first; j < last;)
        if (is_plain && high - low >= LANES && low <= j && j < high) {
            j = lt_smaller(j, high - LANES);
            mix_vector(pass, (Complex *)target + outer * to->length,
                       (const Complex *)source + outer * from->length, j);
            j += LANES;
        } else {
            mix_one(pass, target, source, outer, j++);
        }
}

// A member's share of a pass.
static void run(const Pass *pass, char *const *arrays, Point *line, const lt_member *member) {
    const void *source = arrays[pass->source.array] + pass->source.offset;
    void *target = arrays[pass->target.array] + pass->target.offset;
    if (!pass->sign) {
        const i64 n = pass->target.length, last = lt_strip(member, pass->outer * n, 1);
        for (i64 at = lt_strip(member, pass->outer * n, 0); at < last; at += n - at % n)
            mix(pass, target, source, at / n, at % n, lt_smaller(last - at + at % n, n));
        return;
    }
    const i64 groups = (pass->outer * pass->source.inner + LANES - 1) / LANES;
    for (i64 g = lt_strip(member, groups, 0), last = lt_strip(member, groups, 1); g < last; g++) {
        gather(line, source, pass, g * LANES, pass->sign);
        transform_block(line, pass->length, pass->radices, pass);
        if (pass->turns) turn_results(line, pass, g * LANES);
        scatter(target, line, pass, g * LANES, pass->scale, pass->sign);
    }
}

void lt_transform(const Transform *transform, char *const *arrays, lt_member *member) {
    const lt_member own = {member->rank, lt_smaller(member->size, transform->members)};
    for (i64 k = 0; k < transform->count; k++) {
        if (k && own.size > 1) lt_barrier(member);
        if (own.rank >= own.size) continue;
        Point *line = (Point *)(arrays[2] + own.rank * transform->line_bytes);
        run(transform->passes + k, arrays, line, &own);
    }
}
