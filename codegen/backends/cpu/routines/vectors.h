// Vectors of LANES numbers of the type `real`, both of which are defined before this text.

#define WHOLLY _Pragma("GCC unroll 16")

typedef struct { real re, im; } Complex;
typedef real Vector __attribute__((vector_size(LANES * sizeof(real))));
typedef __typeof__(_Generic((real)0, float: (i32)0, default: (i64)0)) Bits;
typedef Bits Mask __attribute__((vector_size(sizeof(Vector))));
typedef real Unaligned __attribute__((vector_size(sizeof(Vector)), aligned(sizeof(real))));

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

