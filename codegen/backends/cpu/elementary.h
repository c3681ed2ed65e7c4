// Elementary functions as branch-free scalar C that gcc and clang vectorise. They are within
// 2 ulp of the true value (f32 tanh: 2.5), and give C99's special values.
//
// The emitter copies only the paragraphs that a unit needs, so each holds one definition, comes
// before its uses and has no blank line. The unit supplies i32, u32, f32 and so on, and LT_INLINE.
// A paragraph with {F} stands for one in each precision, with its unsigned type and its suffix.
// HORNER is spelt out as fused multiply-adds. Its coefficients go from the highest degree down.
//
// Every polynomial is a minimax fit, on the interval stated, for the relative error of the function
// that it serves. Coefficients were rounded one at a time from the lowest degree up, and the rest
// refitted (a linear program on 400 Chebyshev nodes, with residuals from mpmath). The error quoted
// is that of the rounded coefficients.
//
// Adding the "shifter" 1.5 * 2^23 (or 2^52) rounds a number to an integer and leaves that integer
// in the sum's low bits. Unlike a cast it is defined for every input, and AVX2 has it in 64 bits.
// A constant named x_low is what rounding took from x.

LT_INLINE {U} lt_to_bits_{F}({F} x) {
    return (union { {F} value; {U} bits; }){.value = x}.bits;
}

LT_INLINE {F} lt_from_bits_{F}({U} bits) {
    return (union { {F} value; {U} bits; }){.bits = bits}.value;
}

// `?:` on the bits. gcc would turn a real one with a constant arm into separate paths, fold what
// follows on each, and then pay for a vector blend per folded value.
LT_INLINE {F} lt_blend_{F}(_Bool condition, {F} yes, {F} no) {
    {U} mask = -({U})condition;
    return lt_from_bits_{F}((lt_to_bits_{F}(yes) & mask) | (lt_to_bits_{F}(no) & ~mask));
}

// AVX2 has no conversions of 64-bit integers, and one scalar operation keeps a whole loop scalar.
// Here each half is placed in the mantissa of a power of two, so only the last sum rounds.
LT_INLINE f64 lt_f64_from_u64(u64 x) {
    const f64 high = lt_from_bits_f64(x >> 32 | 0x4530000000000000);
    return high - (0x1p84 + 0x1p52) + lt_from_bits_f64((x & 0xffffffff) | 0x4330000000000000);
}

LT_INLINE f64 lt_f64_from_i64(i64 x) {
    const f64 high = lt_from_bits_f64((u64)x >> 32 ^ 0x4530000080000000);
    const f64 low = lt_from_bits_f64((x & 0xffffffff) | 0x4330000000000000);
    return high - (0x1p84 + 0x1p63 + 0x1p52) + low;
}

// Makes a number that `is_long` exact as a double, and so that it still rounds to the same single.
LT_INLINE u64 lt_round_to_odd(u64 x, _Bool is_long) {
    const u64 dropped = 0x7ff & -(u64)is_long;
    return (x | ((x & dropped) + dropped)) & ~dropped;
}

LT_INLINE f32 lt_f32_from_u64(u64 x) { return lt_f64_from_u64(lt_round_to_odd(x, x >> 53)); }

LT_INLINE f32 lt_f32_from_i64(i64 x) {
    return lt_f64_from_i64(lt_round_to_odd(x, ((u64)x + (1ULL << 53)) >> 54));
}

LT_INLINE i64 lt_i64_from_f64(f64 x) {
    const f64 whole = __builtin_trunc(x), high = __builtin_floor(whole * 0x1p-32);
    const u64 low = lt_to_bits_f64(whole - high * 0x1p32 + 0x1p52) & 0xffffffff;
    return lt_to_bits_f64(high + 0x1.8p52) << 32 | low;
}

LT_INLINE i64 lt_i64_from_f32(f32 x) { return lt_i64_from_f64(x); }

// Keeps NaN.
LT_INLINE {F} lt_confine_{F}({F} x, {F} low, {F} high) {
    x = lt_blend_{F}(x < low, low, x);
    return lt_blend_{F}(x > high, high, x);
}

// p * 2^k for k in [-158, 129], given k + 126 in the low bits of `shifted` and an x of k's sign.
// Two factors reach from the denormals to overflow with one rounding. At k = -158 the second is
// exactly zero, which spares very negative arguments the processor's slow path for underflow.
LT_INLINE f32 lt_exp_scale_f32(f32 p, f32 shifted, f32 x) {
    u32 lift = (lt_to_bits_f32(x) >> 3) & (32u << 23);
    f32 first = lt_from_bits_f32(lt_to_bits_f32(2.0f) - lift);
    return p * first * lt_from_bits_f32((lt_to_bits_f32(shifted) << 23) + lift);
}

// p * 2^k for k in [-1086, 1025], given k + 1022 in the low bits of `shifted` and an x of k's sign.
// Two factors reach from the denormals to overflow with one rounding. At k = -1086 the second is
// exactly zero, which spares very negative arguments the processor's slow path for underflow.
LT_INLINE f64 lt_exp_scale_f64(f64 p, f64 shifted, f64 x) {
    u64 lift = (lt_to_bits_f64(x) >> 5) & (64ull << 52);
    f64 first = lt_from_bits_f64(lt_to_bits_f64(2.0) - lift);
    return p * first * lt_from_bits_f64((lt_to_bits_f64(shifted) << 52) + lift);
}

// e^x = 2^k e^r. The fit is (e^r - 1) / r on |r| <= ln(2) / 2, to 2^-28.3.
LT_INLINE f32 lt_exp_f32(f32 x) {
    const f32 shifter = 0x1.8p23f + 126, log2_e = 0x1.715476p0f;
    const f32 ln2 = 0x1.62e43p-1f, ln2_low = -0x1.05c61p-29f;
    x = lt_confine_f32(x, -109.5f, 89.0f);
    f32 shifted = __builtin_fmaf(x, log2_e, shifter), k = shifted - shifter;
    f32 r = __builtin_fmaf(k, -ln2_low, __builtin_fmaf(k, -ln2, x));
    f32 p = HORNER_f32(r, 0x1.6a5236p-10f, 0x1.12396cp-7f, 0x1.5558aap-5f, 0x1.555492p-3f,
        0x1.fffffcp-2f, 0x1p0f);
    return lt_exp_scale_f32(__builtin_fmaf(p, r, 1.0f), shifted, x);
}

// e^x = 2^k e^r. The fit is (e^r - 1) / r on |r| <= ln(2) / 2, to 2^-57.9.
LT_INLINE f64 lt_exp_f64(f64 x) {
    const f64 shifter = 0x1.8p52 + 1022, log2_e = 0x1.71547652b82fep0;
    const f64 ln2 = 0x1.62e42fefa39efp-1, ln2_low = 0x1.abc9e3b39803fp-56;
    x = lt_confine_f64(x, -752.75, 710.0);
    f64 shifted = __builtin_fma(x, log2_e, shifter), k = shifted - shifter;
    f64 r = __builtin_fma(k, -ln2_low, __builtin_fma(k, -ln2, x));
    f64 p = HORNER_f64(r, 0x1.ad9f0d63e9f8fp-26, 0x1.28ad5047052fp-22, 0x1.71df0cb67ed5fp-19,
        0x1.a0199a1df4df8p-16, 0x1.a01a013852c33p-13, 0x1.6c16c18432b0bp-10, 0x1.111111112453dp-7,
        0x1.55555555507b7p-5, 0x1.555555555550dp-3, 0x1.000000000000ap-1, 0x1p0);
    return lt_exp_scale_f64(__builtin_fma(p, r, 1.0), shifted, x);
}

// 2^x = 2^k 2^r. The fit is (2^r - 1) / r on |r| <= 1/2, to 2^-28.3.
LT_INLINE f32 lt_exp2_f32(f32 x) {
    const f32 shifter = 0x1.8p23f + 126;
    x = lt_confine_f32(x, -158.0f, 128.0f);
    f32 shifted = x + shifter, r = x - (shifted - shifter);
    f32 p = HORNER_f32(r, 0x1.416b6p-13f, 0x1.5f082ep-10f, 0x1.3b2dep-7f, 0x1.c6af7cp-5f,
        0x1.ebfbdcp-3f, 0x1.62e43p-1f);
    return lt_exp_scale_f32(__builtin_fmaf(p, r, 1.0f), shifted, x);
}

// 2^x = 2^k 2^r. The fit is (2^r - 1) / r on |r| <= 1/2, to 2^-57.8.
LT_INLINE f64 lt_exp2_f64(f64 x) {
    const f64 shifter = 0x1.8p52 + 1022;
    x = lt_confine_f64(x, -1086.0, 1024.0);
    f64 shifted = x + shifter, r = x - (shifted - shifter);
    f64 p = HORNER_f64(r, 0x1.e81085efbe716p-32, 0x1.e6119fa310b0bp-28, 0x1.b5260c5bbdf48p-24,
        0x1.62bfcddeadffdp-20, 0x1.ffcbfbf9801bap-17, 0x1.4309130c011adp-13, 0x1.5d87fe78b38c7p-10,
        0x1.3b2ab6fba11f5p-7, 0x1.c6b08d704a0d5p-5, 0x1.ebfbdff82c59cp-3, 0x1.62e42fefa39efp-1);
    return lt_exp_scale_f64(__builtin_fma(p, r, 1.0), shifted, x);
}

// e^x - 1 = (2^k - 1) + 2^k head + 2^k tail, where head + tail = e^r - 1 and the head is exact.
// It is computed at half scale, because 2^k overflows before the result does.
// The fit is (e^r - 1 - r) / r^2 on |r| <= ln(2) / 2, to 2^-26.1.
LT_INLINE f32 lt_expm1_f32(f32 x) {
    const f32 shifter = 0x1.8p23f + 126, log2_e = 0x1.715476p0f;
    const f32 ln2 = 0x1.62e43p-1f, ln2_low = -0x1.05c61p-29f;
    f32 confined = lt_confine_f32(x, -20.0f, 89.0f);
    f32 shifted = __builtin_fmaf(confined, log2_e, shifter), k = shifted - shifter;
    f32 head = __builtin_fmaf(k, -ln2, confined), r_low = k * -ln2_low, r = head + r_low;
    f32 p = HORNER_f32(r, 0x1.6b969ep-10f, 0x1.122542p-7f, 0x1.5556f6p-5f, 0x1.5554b4p-3f,
        0x1.fffffep-2f);
    f32 tail = __builtin_fmaf(r * r, p, r_low);
    f32 scale = lt_from_bits_f32(lt_to_bits_f32(shifted) << 23);
    f32 half = __builtin_fmaf(scale, tail, __builtin_fmaf(scale, head, scale - 0.5f));
    return __builtin_fabsf(x) < 0x1p-25f ? x : half + half;
}

// (e^r - 1 - r) / r^2 on |r| <= ln(2) / 2, which gives e^r - 1 to 2^-61.6.
LT_INLINE f64 lt_exp_series_f64(f64 r) {
    f64 p = HORNER_f64(r, 0x1.1f38758a46f8fp-29, 0x1.af5d0306d8c92p-26, 0x1.27e4f8eed2255p-22,
        0x1.71ddf93a0d303p-19, 0x1.a01a019e43025p-16, 0x1.a01a01af9c1e8p-13, 0x1.6c16c16c1682dp-10,
        0x1.111111110f70ap-7, 0x1.5555555555559p-5, 0x1.5555555555559p-3, 0x1p-1);
    return p;
}

// e^x - 1 = (2^k - 1) + 2^k head + 2^k tail, where head + tail = e^r - 1 and the head is exact.
// It is computed at half scale, because 2^k overflows before the result does.
LT_INLINE f64 lt_expm1_f64(f64 x) {
    const f64 shifter = 0x1.8p52 + 1022, log2_e = 0x1.71547652b82fep0;
    const f64 ln2 = 0x1.62e42fefa39efp-1, ln2_low = 0x1.abc9e3b39803fp-56;
    f64 confined = lt_confine_f64(x, -40.0, 710.0);
    f64 shifted = __builtin_fma(confined, log2_e, shifter), k = shifted - shifter;
    f64 head = __builtin_fma(k, -ln2, confined), r_low = k * -ln2_low, r = head + r_low;
    f64 tail = __builtin_fma(r * r, lt_exp_series_f64(r), r_low);
    f64 scale = lt_from_bits_f64(lt_to_bits_f64(shifted) << 52);
    f64 half = __builtin_fma(scale, tail, __builtin_fma(scale, head, scale - 0.5));
    return __builtin_fabs(x) < 0x1p-54 ? x : half + half;
}

// With |x| = k ln(2) / 2 + r, s = 2^k and t = tanh r, the addition theorem gives
// tanh |x| = ((s - 1) + (s + 1) t) / ((s + 1) + (s - 1) t). Above 0.55 it is more accurate to
// divide for the distance from 1. The fit is (tanh r - r) / r^3 on |r| <= ln(2) / 4, to 2^-32.5.
LT_INLINE f32 lt_tanh_f32(f32 x) {
    const f32 shifter = 0x1.8p23f + 127, step = 0x1.62e43p-2f, per_step = 0x1.715476p1f;
    f32 a = lt_blend_f32(__builtin_fabsf(x) > 10, 10.0f, __builtin_fabsf(x));
    f32 shifted = __builtin_fmaf(a, per_step, shifter);
    f32 r = __builtin_fmaf(shifted - shifter, -step, a), z = r * r;
    f32 p = HORNER_f32(z, -0x1.afd662p-5f, 0x1.110592p-3f, -0x1.55554ep-2f);
    f32 t = __builtin_fmaf(r * z, p, r), s = lt_from_bits_f32(lt_to_bits_f32(shifted) << 23);
    f32 whole = lt_blend_f32(a > 0.55f, 1.0f, 0.0f);
    f32 from_zero = __builtin_fmaf(s + 1, t, s - 1), from_one = __builtin_fmaf(t, 2.0f, -2.0f);
    f32 above = lt_blend_f32(a > 0.55f, from_one, from_zero);
    return __builtin_copysignf(whole + above / __builtin_fmaf(s - 1, t, s + 1), x);
}

// As in f32, but what is divided for is the distance from a guess w = min(k / 4, 1), which keeps
// the quotient's error small. The fit is (tanh r - r) / r^3 on |r| <= ln(2) / 4, to 2^-65.9.
LT_INLINE f64 lt_tanh_f64(f64 x) {
    const f64 shifter = 0x1.8p52 + 1023, per_step = 0x1.71547652b82fep1;
    const f64 step = 0x1.62e42fefa39efp-2, step_low = 0x1.abc9e3b39803fp-57;
    f64 a = lt_blend_f64(__builtin_fabs(x) > 20, 20.0, __builtin_fabs(x));
    f64 shifted = __builtin_fma(a, per_step, shifter), k = shifted - shifter;
    f64 r = __builtin_fma(k, -step, a), z = r * r;
    f64 p = HORNER_f64(z, -0x1.6c0ee28ef3ef4p-10, 0x1.d66ad300a9452p-9, -0x1.226d93714808ap-7,
        0x1.664f47736a6f7p-6, -0x1.ba1ba1b92e255p-5, 0x1.1111111110e25p-3, -0x1.5555555555555p-2);
    f64 t = r + __builtin_fma(r * z, p, k * -step_low);
    f64 s = lt_from_bits_f64(lt_to_bits_f64(shifted) << 52);
    f64 w = 0.25 * lt_blend_f64(k < 4, k, 4.0);
    f64 above = __builtin_fma(__builtin_fma(1 - w, s, 1 + w), t, __builtin_fma(1 - w, s, -1 - w));
    return __builtin_copysign(w + above / __builtin_fma(s - 1, t, s + 1), x);
}

// The k, in the exponent field's place, that puts x / 2^k in [sqrt(1/2), sqrt(2)), from x's bits.
LT_INLINE u32 lt_log_octave_f32(u32 bits) {
    return (bits - lt_to_bits_f32(0x1.6a09e6p-1f)) & 0xff800000u;
}

// The k, in the exponent field's place, that puts x / 2^k in [sqrt(1/2), sqrt(2)), from x's bits.
LT_INLINE u64 lt_log_octave_f64(u64 bits) {
    return (bits - lt_to_bits_f64(0x1.6a09e667f3bcdp-1)) & 0xfff0000000000000ull;
}

// That k as a number. AVX2 can neither shift nor convert signed 64-bit integers.
LT_INLINE f64 lt_log_octave_number_f64(u64 octave) {
    const f64 shifter = 0x1.8p52 + 2048;
    return lt_from_bits_f64((octave >> 52) ^ lt_to_bits_f64(shifter)) - shifter;
}

// Splits a positive, finite x into 2^k (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)), and returns f.
LT_INLINE f32 lt_log_split_f32(f32 x, f32 *k) {
    // A denormal is normalised, and its exponent then lowered past the bottom of the field.
    u32 extended = lt_to_bits_f32(x * 0x1p23f) - (23u << 23);
    u32 bits = x < 0x1p-126f ? extended : lt_to_bits_f32(x);
    u32 octave = lt_log_octave_f32(bits);
    *k = (f32)((i32)octave >> 23);
    return lt_from_bits_f32(bits - octave) - 1;
}

// Splits a positive, finite x into 2^k (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)), and returns f.
LT_INLINE f64 lt_log_split_f64(f64 x, f64 *k) {
    // A denormal is normalised, and its exponent then lowered past the bottom of the field.
    u64 extended = lt_to_bits_f64(x * 0x1p52) - (52ull << 52);
    u64 bits = x < 0x1p-1022 ? extended : lt_to_bits_f64(x);
    u64 octave = lt_log_octave_f64(bits);
    *k = lt_log_octave_number_f64(octave);
    return lt_from_bits_f64(bits - octave) - 1;
}

// (ln(1 + f) - f) / f^2 for 1 + f in [sqrt(1/2), sqrt(2)], which gives ln(1 + f) to 2^-27.8.
LT_INLINE f32 lt_log_series_f32(f32 f) {
    f32 p = HORNER_f32(f, -0x1.381358p-4f, 0x1.08740ep-3f, -0x1.0f516cp-3f, 0x1.226c7cp-3f,
        -0x1.5423f4p-3f, 0x1.99a41ep-3f, -0x1.000438p-2f, 0x1.55555p-2f, -0x1.fffff8p-2f);
    return p;
}

// ln(1 + f) - f for 1 + f in [sqrt(1/2), sqrt(2)], from ln(1 + f) = 2 atanh s with s = f / (2 + f)
// and 2s = f - sf. The fit is (2 atanh s - 2s) / s^3 on |s| <= 0.1716, to 2^-59.5.
LT_INLINE f64 lt_log_tail_f64(f64 f) {
    f64 s = f / (2 + f), z = s * s;
    f64 p = HORNER_f64(z, 0x1.2f044e1ad0735p-3, 0x1.39a1db6822a61p-3, 0x1.74663d6380562p-3,
        0x1.c71c521265a51p-3, 0x1.24924941e331p-2, 0x1.999999997ff04p-2, 0x1.5555555555592p-1);
    return s * __builtin_fma(z, p, -f);
}

// A logarithm of x, given the value y that is right if x is positive and finite.
LT_INLINE {F} lt_log_limits_{F}({F} x, {F} y) {
    y = lt_blend_{F}(x < __builtin_inf{f}(), y, x);
    y = lt_blend_{F}(x == 0, -__builtin_inf{f}(), y);
    return lt_from_bits_{F}(lt_to_bits_{F}(y) | -({U})(x < 0));  // All ones is a NaN.
}

LT_INLINE f32 lt_log_f32(f32 x) {
    const f32 ln2 = 0x1.62e43p-1f;
    f32 k, f = lt_log_split_f32(x, &k);
    f32 rest = __builtin_fmaf(f * f, lt_log_series_f32(f), f);
    return lt_log_limits_f32(x, __builtin_fmaf(k, ln2, rest));
}

LT_INLINE f64 lt_log_f64(f64 x) {
    const f64 ln2 = 0x1.62e42fefa39efp-1;
    f64 k, f = lt_log_split_f64(x, &k);
    return lt_log_limits_f64(x, __builtin_fma(k, ln2, f + lt_log_tail_f64(f)));
}

LT_INLINE f32 lt_log2_f32(f32 x) {
    const f32 log2_e = 0x1.715476p0f, log2_e_low = 0x1.4ae0cp-26f;
    f32 k, f = lt_log_split_f32(x, &k);
    f32 small = f * __builtin_fmaf(f * log2_e, lt_log_series_f32(f), log2_e_low);
    return lt_log_limits_f32(x, k + __builtin_fmaf(f, log2_e, small));
}

LT_INLINE f64 lt_log2_f64(f64 x) {
    const f64 log2_e = 0x1.71547652b82fep0, log2_e_low = 0x1.777d0ffda0d24p-56;
    f64 k, f = lt_log_split_f64(x, &k);
    f64 small = __builtin_fma(lt_log_tail_f64(f), log2_e, f * log2_e_low);
    return lt_log_limits_f64(x, k + __builtin_fma(f, log2_e, small));
}

// Summed from the smallest term up, so that powers of ten come out exact.
LT_INLINE f32 lt_log10_f32(f32 x) {
    const f32 log_e = 0x1.bcb7b2p-2f, log_e_low = -0x1.5b235ep-27f;
    const f32 log_2 = 0x1.344136p-2f, log_2_low = -0x1.ec10cp-27f;
    f32 k, f = lt_log_split_f32(x, &k);
    f32 tail = __builtin_fmaf(f * log_e, lt_log_series_f32(f), log_e_low);
    f32 rest = __builtin_fmaf(f, log_e, __builtin_fmaf(f, tail, k * log_2_low));
    return lt_log_limits_f32(x, __builtin_fmaf(k, log_2, rest));
}

// Summed from the smallest term up, so that powers of ten come out exact.
LT_INLINE f64 lt_log10_f64(f64 x) {
    const f64 log_e = 0x1.bcb7b1526e50ep-2, log_e_low = 0x1.95355baaafad3p-57;
    const f64 log_2 = 0x1.34413509f79ffp-2, log_2_low = -0x1.9dc1da994fd21p-59;
    f64 k, f = lt_log_split_f64(x, &k);
    f64 lows = __builtin_fma(f, log_e_low, k * log_2_low);
    f64 rest = __builtin_fma(f, log_e, __builtin_fma(lt_log_tail_f64(f), log_e, lows));
    return lt_log_limits_f64(x, __builtin_fma(k, log_2, rest));
}

// The rounded 1 + x only chooses k; f = x / 2^k - (1 - 2^-k) keeps the bits that it lost.
// 2^-k is built four times too large, so that it is normal for every k.
LT_INLINE f32 lt_log1p_f32(f32 x) {
    const f32 ln2 = 0x1.62e43p-1f;
    u32 octave = lt_log_octave_f32(lt_to_bits_f32(1 + x));
    f32 offset = __builtin_fmaf(lt_from_bits_f32(lt_to_bits_f32(4.0f) - octave), -0.25f, 1.0f);
    f32 f = lt_from_bits_f32(lt_to_bits_f32(x) - octave) - offset;
    f32 rest = __builtin_fmaf(f * f, lt_log_series_f32(f), f);
    f32 y = __builtin_fmaf((f32)(i32)octave, ln2 * 0x1p-23f, rest);
    return lt_log_limits_f32(1 + x, __builtin_copysignf(y, x));
}

// The rounded 1 + x only chooses k; f = x / 2^k - (1 - 2^-k) keeps the bits that it lost.
// 2^-k is built four times too large, so that it is normal for every k.
LT_INLINE f64 lt_log1p_f64(f64 x) {
    const f64 ln2 = 0x1.62e42fefa39efp-1;
    u64 octave = lt_log_octave_f64(lt_to_bits_f64(1 + x));
    f64 offset = __builtin_fma(lt_from_bits_f64(lt_to_bits_f64(4.0) - octave), -0.25, 1.0);
    f64 f = lt_from_bits_f64(lt_to_bits_f64(x) - octave) - offset;
    f64 y = __builtin_fma(lt_log_octave_number_f64(octave), ln2, f + lt_log_tail_f64(f));
    return lt_log_limits_f64(1 + x, __builtin_copysign(y, x));
}

// The largest |x| for which three words of pi / 2 reduce the argument well enough.
static const f32 lt_near_limit_f32 = 0x1p20f;

// The largest |x| for which three words of pi / 2 reduce the argument well enough.
static const f64 lt_near_limit_f64 = 0x1p40;

// sin(a + quarters pi / 2), by Cody and Waite's reduction a = k pi / 2 + r. The fits are
// (sin r - r) / r^3 to 2^-27.3 and (cos r - 1) / r^2 to 2^-32.1, on |r| <= 0.83: wider than pi / 4,
// since the rounding of 2 / pi can misjudge a large k.
LT_INLINE f32 lt_sin_turned_f32(f32 a, u32 quarters) {
    const f32 shifter = 0x1.8p23f, per_quarter = 0x1.45f306p-1f;
    const f32 quarter[] = {0x1.921fb6p0f, -0x1.777a5cp-25f, -0x1.ee59dap-50f};
    f32 shifted = __builtin_fmaf(a, per_quarter, shifter), k = shifted - shifter;
    f32 r = __builtin_fmaf(k, -quarter[0], a);
    r = __builtin_fmaf(k, -quarter[1], r);
    r = __builtin_fmaf(k, -quarter[2], r);
    f32 z = r * r;
    f32 s = HORNER_f32(z, -0x1.9862b4p-13f, 0x1.110486p-7f, -0x1.55553ep-3f);
    f32 c = HORNER_f32(z, 0x1.993afp-16f, -0x1.6c09bep-10f, 0x1.555546p-5f, -0x1p-1f);
    u32 quadrant = lt_to_bits_f32(shifted) + quarters;
    f32 y = quadrant & 1 ? __builtin_fmaf(c, z, 1.0f) : __builtin_fmaf(r * z, s, r);
    return lt_from_bits_f32(lt_to_bits_f32(y) ^ (quadrant >> 1 << 31));
}

// sin(a + quarters pi / 2), by Cody and Waite's reduction a = k pi / 2 + r. The fits are
// (sin r - r) / r^3 to 2^-57.9 and (cos r - 1) / r^2 to 2^-63.9, on |r| <= 0.7855.
LT_INLINE f64 lt_sin_turned_f64(f64 a, u64 quarters) {
    const f64 shifter = 0x1.8p52, per_quarter = 0x1.45f306dc9c883p-1;
    const f64 quarter[] = {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};
    f64 shifted = __builtin_fma(a, per_quarter, shifter), k = shifted - shifter;
    f64 r = __builtin_fma(k, -quarter[0], a);
    r = __builtin_fma(k, -quarter[1], r);
    r = __builtin_fma(k, -quarter[2], r);
    f64 z = r * r;
    f64 s = HORNER_f64(z, 0x1.5d8b559ecfc3ep-33, -0x1.ae5e4b840cf8ep-26, 0x1.71de35552b894p-19,
        -0x1.a01a019be921ap-13, 0x1.111111110f73p-7, -0x1.5555555555548p-3);
    f64 c = HORNER_f64(z, -0x1.8fa649fb806cp-37, 0x1.1ee9db6b79e5dp-29, -0x1.27e4f7f116c35p-22,
        0x1.a01a019c8ea4bp-16, -0x1.6c16c16c15012p-10, 0x1.555555555554bp-5, -0x1p-1);
    u64 quadrant = lt_to_bits_f64(shifted) + quarters;
    f64 y = quadrant & 1 ? __builtin_fma(c, z, 1.0) : __builtin_fma(r * z, s, r);
    return lt_from_bits_f64(lt_to_bits_f64(y) ^ (quadrant >> 1 << 63));
}

// Right up to the near limit, and for infinities and NaN. The sign goes round, to preserve -0.
LT_INLINE f32 lt_sin_near_f32(f32 x) {
    u32 sign = lt_to_bits_f32(x) & (1u << 31);
    return lt_from_bits_f32(lt_to_bits_f32(lt_sin_turned_f32(__builtin_fabsf(x), 0)) ^ sign);
}

// Right up to the near limit, and for infinities and NaN. The sign goes round, to preserve -0.
LT_INLINE f64 lt_sin_near_f64(f64 x) {
    u64 sign = lt_to_bits_f64(x) & (1ull << 63);
    return lt_from_bits_f64(lt_to_bits_f64(lt_sin_turned_f64(__builtin_fabs(x), 0)) ^ sign);
}

// Right up to the near limit, and for infinities and NaN.
LT_INLINE {F} lt_cos_near_{F}({F} x) {
    return lt_sin_turned_{F}(x, 1);
}

// Right everywhere, but the library call keeps a loop scalar.
__attribute__((noinline)) static f32 lt_sin_f32(f32 x) {
    return __builtin_fabsf(x) > lt_near_limit_f32 ? (f32)__builtin_sin(x) : lt_sin_near_f32(x);
}

// Right everywhere, but the library call keeps a loop scalar.
__attribute__((noinline)) static f64 lt_sin_f64(f64 x) {
    return __builtin_fabs(x) > lt_near_limit_f64 ? __builtin_sin(x) : lt_sin_near_f64(x);
}

// Right everywhere, but the library call keeps a loop scalar.
__attribute__((noinline)) static f32 lt_cos_f32(f32 x) {
    return __builtin_fabsf(x) > lt_near_limit_f32 ? (f32)__builtin_cos(x) : lt_cos_near_f32(x);
}

// Right everywhere, but the library call keeps a loop scalar.
__attribute__((noinline)) static f64 lt_cos_f64(f64 x) {
    return __builtin_fabs(x) > lt_near_limit_f64 ? __builtin_cos(x) : lt_cos_near_f64(x);
}

// x^y from |x|^y: C99's rules for negative bases and for the results that are always 1.
LT_INLINE {F} lt_pow_cases_{F}({F} x, {F} y, {F} magnitude) {
    {F} whole = __builtin_rint{f}(y), half = 0.5{f} * whole;
    _Bool even = __builtin_rint{f}(half) == half;
    {F} integral = lt_blend_{F}(even, magnitude, __builtin_copysign{f}(magnitude, x));
    {F} fractional = lt_blend_{F}((x < 0) & (x > -__builtin_inf{f}()), __builtin_nan{f}(""), magnitude);
    {F} result = lt_blend_{F}(whole == y, integral, fractional);
    _Bool one = (y == 0) | (x == 1) | ((x == -1) & (__builtin_fabs{f}(y) == __builtin_inf{f}()));
    return lt_blend_{F}(one, 1.0{f}, result);
}

// 2^(y log2 |x|) in f64, with series only as long as an f32 result needs. With s = f / (2 + f), the
// fits are log2(1 + f) / s on |s| <= 0.1716, to 2^-37.8,
// and (2^r - 1) / r on |r| <= 1/2, to 2^-34.3.
LT_INLINE f32 lt_pow_f32(f32 x, f32 y) {
    const f64 shifter = 0x1.8p52 + 1023;
    f32 a = __builtin_fabsf(x), k;
    f64 f = lt_log_split_f32(a, &k), s = f / (2 + f), z = s * s;
    f64 q = HORNER_f64(z, 0x1.5ceb085306fddp-2, 0x1.a58d5ff6d6ae2p-2, 0x1.27778048ee83p-1,
        0x1.ec709d123d80ep-1, 0x1.71547652bee7ep1);
    f64 exponent = lt_confine_f64(y * __builtin_fma(q, s, lt_log_limits_f32(a, k)), -160.0, 160.0);
    f64 shifted = exponent + shifter, r = exponent - (shifted - shifter);
    f64 p = HORNER_f64(r, 0x1.fde5e5ee1b29ep-17, 0x1.445c821628e01p-13, 0x1.5d8a8610837f6p-10,
        0x1.3b29f3a02c433p-7, 0x1.c6b08ac05e0c7p-5, 0x1.ebfbe07783126p-3, 0x1.62e42ff0e199ap-1);
    f64 scale = lt_from_bits_f64(lt_to_bits_f64(shifted) << 52);
    return lt_pow_cases_f32(x, y, (f32)(__builtin_fma(p, r, 1.0) * scale));
}

// a + b rounded, with the rounding error added to *low. Needs |a| >= |b| or a = 0 (Dekker, 1971).
LT_INLINE f64 lt_wide_sum_f64(f64 a, f64 b, f64 *low) {
    f64 sum = a + b;
    *low += (a - sum) + b;
    return sum;
}

// ln x as the result plus *low, to about 2^-64, for positive, finite x. With s = f / (2 + f),
// ln(1 + f) = 2s + 2s^3 / 3 + s^5 p(s^2), and the first two terms are carried in two words.
// The fit is on |s| <= 0.1716, to 2^-73.5.
LT_INLINE f64 lt_wide_log_f64(f64 x, f64 *low) {
    const f64 ln2 = 0x1.62e42fefa39efp-1, ln2_low = 0x1.abc9e3b39803fp-56;
    const f64 two_thirds = 0x1.5555555555555p-1, two_thirds_low = 0x1.5555555555555p-55;
    f64 k, f = lt_log_split_f64(x, &k);
    f64 inverse = 1 / (2 + f), s = f * inverse;
    f64 s_low = __builtin_fma(-s, f, __builtin_fma(s, -2.0, f)) * inverse;
    f64 z = s * s, z_low = __builtin_fma(s, s, -z);
    f64 cube = s * z, cube_low = __builtin_fma(s, z_low, __builtin_fma(s, z, -cube));
    f64 p = HORNER_f64(z, 0x1.eac63701ba647p-4, 0x1.de3d63cb47c7cp-4, 0x1.11206f71f2d25p-3,
        0x1.3b1364c7e97a3p-3, 0x1.745d182959fb6p-3, 0x1.c71c71c5968c3p-3, 0x1.2492492492f51p-2,
        0x1.9999999999996p-2);
    f64 factor_low = two_thirds_low, factor = lt_wide_sum_f64(two_thirds, z * p, &factor_low);
    f64 tail = cube * factor, octaves = k * ln2;
    f64 error = __builtin_fma(cube, factor, -tail);
    error += __builtin_fma(cube, factor_low, cube_low * factor);
    // s_low enters through the derivative, 2 / (1 - s^2).
    error = __builtin_fma(2 * s_low, __builtin_fma(z, z, z) + 1, error);
    error += __builtin_fma(k, ln2_low, __builtin_fma(k, ln2, -octaves));
    f64 sum = lt_wide_sum_f64(octaves, lt_wide_sum_f64(2 * s, tail, &error), &error);
    *low = 0;
    return lt_wide_sum_f64(sum, error, low);
}

// e^(x + low) for a tiny `low`. Only the last rounding matters, so exact powers come out exact.
LT_INLINE f64 lt_wide_exp_f64(f64 x, f64 low) {
    const f64 shifter = 0x1.8p52 + 1022, log2_e = 0x1.71547652b82fep0;
    const f64 ln2 = 0x1.62e42fefa39efp-1, ln2_low = 0x1.abc9e3b39803fp-56;
    low = lt_blend_f64(__builtin_fabs(x) < 750, low, 0.0);
    x = lt_confine_f64(x, -752.75, 710.0);
    f64 shifted = __builtin_fma(x, log2_e, shifter), k = shifted - shifter;
    f64 r = __builtin_fma(k, -ln2, x), r_low = __builtin_fma(k, -ln2_low, low);
    f64 tail = 0, head = lt_wide_sum_f64(1.0, r, &tail);
    tail = __builtin_fma(r * r, lt_exp_series_f64(r), tail);
    return lt_exp_scale_f64(head + __builtin_fma(r_low, head + tail, tail), shifted, x);
}

// e^(y ln |x|). The exponent reaches 745, so it needs ten more bits than an f64 has.
LT_INLINE f64 lt_pow_f64(f64 x, f64 y) {
    f64 a = __builtin_fabs(x), ln_low, ln = lt_log_limits_f64(a, lt_wide_log_f64(a, &ln_low));
    f64 exponent = y * ln, exponent_low = __builtin_fma(y, ln_low, __builtin_fma(y, ln, -exponent));
    return lt_pow_cases_f64(x, y, lt_wide_exp_f64(exponent, exponent_low));
}

// The squares of f32 values cannot overflow or underflow in f64. An infinity beats a NaN.
LT_INLINE f32 lt_hypot_f32(f32 x, f32 y) {
    f32 length = (f32)__builtin_sqrt((f64)x * x + (f64)y * y), infinity = __builtin_inff();
    _Bool is_infinite = (__builtin_fabsf(x) == infinity) | (__builtin_fabsf(y) == infinity);
    return lt_blend_f32(is_infinite, infinity, length);
}

// Scaling by a power of two keeps the squares in range, and costs no rounding.
LT_INLINE f64 lt_hypot_f64(f64 x, f64 y) {
    f64 a = __builtin_fabs(x), b = __builtin_fabs(y), infinity = __builtin_inf();
    _Bool is_huge = (a > 0x1p500) | (b > 0x1p500), is_tiny = (a < 0x1p-450) & (b < 0x1p-450);
    f64 down = lt_blend_f64(is_huge, 0x1p-600, lt_blend_f64(is_tiny, 0x1p600, 1));
    f64 up = lt_blend_f64(is_huge, 0x1p600, lt_blend_f64(is_tiny, 0x1p-600, 1));
    f64 length = __builtin_sqrt((a * down) * (a * down) + (b * down) * (b * down)) * up;
    return lt_blend_f64((a == infinity) | (b == infinity), infinity, length);
}

// q pi / 4 + head + tail, for a whole q in [0, 4], |head| <= 1 and a small tail. Only the last
// rounding matters.
LT_INLINE {F} lt_angle_sum_{F}({F} q, {F} head, {F} tail) {
    const {F} eighth = 0x1.921fb54442d18p-1;
    const {F} eighth_low = (0x1.921fb54442d18p-1 - eighth) + 0x1.1a62633145c07p-55;
    {F} sum = __builtin_fma{f}(q, eighth, head), error = __builtin_fma{f}(q, eighth, -sum) + head;
    return sum + (__builtin_fma{f}(q, eighth_low, tail) + error);
}

// (atan t - t) / t^3 from z = t^2, for |t| <= 1/2, which gives atan t to 2^-27.5.
LT_INLINE f32 lt_atan_series_f32(f32 z) {
    f32 p = HORNER_f32(z, -0x1.a3dabp-5f, 0x1.9ffb98p-4f, -0x1.2249b2p-3f, 0x1.997b06p-3f,
        -0x1.555512p-2f);
    return p;
}

// (atan t - t) / t^3 from z = t^2, for |t| <= 1/2, which gives atan t to 2^-62.0.
LT_INLINE f64 lt_atan_series_f64(f64 z) {
    f64 p = HORNER_f64(z, -0x1.123eb87fda501p-7, 0x1.83aa4a37d259p-6, -0x1.301daa06a8651p-5,
        0x1.77fc51e4f4649p-5, -0x1.ac72b9ede2b38p-5, 0x1.e182d8fa6dd4p-5, -0x1.110c71363f459p-4,
        0x1.3b1360b203358p-4, -0x1.745d138f6233p-4, 0x1.c71c71aaf04ecp-4, -0x1.249249245365ep-3,
        0x1.99999999990d6p-3, -0x1.5555555555552p-2);
    return p;
}

// The angle is q pi / 4 + atan t, from the nearer axis or, where neither of |x| and |y| is twice
// the other, from the diagonal. There their difference is exact. Halving keeps their sum finite.
LT_INLINE {F} lt_atan2_{F}({F} y, {F} x) {
    {F} a = __builtin_fabs{f}(y), b = __builtin_fabs{f}(x), side = __builtin_copysign{f}(1, x);
    _Bool is_steep = a - b > b, is_flat = b - a >= a;
    {F} scale = lt_blend_{F}(b > 1, 0.5{f}, 1);
    {F} above = lt_blend_{F}(is_flat, a, lt_blend_{F}(is_steep, -b, (a - b) * scale));
    {F} below = lt_blend_{F}(is_flat, b, lt_blend_{F}(is_steep, a, a * scale + b * scale));
    {F} t = side * lt_blend_{F}(a == b, 0, above / below), z = t * t;
    {F} q = 2 - side * lt_blend_{F}(is_flat, 2, lt_blend_{F}(is_steep, 0, 1));
    return __builtin_copysign{f}(lt_angle_sum_{F}(q, t, t * z * lt_atan_series_{F}(z)), y);
}

LT_INLINE {F} lt_atan_{F}({F} x) {
    return lt_atan2_{F}(x, 1);
}

// (asin t - t) / t^3 from z = t^2, for |t| <= 1/2, which gives asin t to 2^-27.6.
LT_INLINE f32 lt_asin_series_f32(f32 z) {
    f32 p = HORNER_f32(z, 0x1.595c6p-5f, 0x1.8c3e5p-6f, 0x1.747bb8p-5f, 0x1.330204p-4f,
        0x1.5555c8p-3f);
    return p;
}

// (asin t - t) / t^3 from z = t^2, for |t| <= 1/2, which gives asin t to 2^-55.9.
LT_INLINE f64 lt_asin_series_f64(f64 z) {
    f64 p = HORNER_f64(z, 0x1.0571730220478p-5, -0x1.09de8dfc7ebap-6, 0x1.3ffbad08a0b2ep-6,
        0x1.abc5870736eaap-8, 0x1.8ec41185c126cp-7, 0x1.c6fd9a077968ap-7, 0x1.1c6be3812f92cp-6,
        0x1.6e89f423c1c6dp-6, 0x1.f1c72c3a00461p-6, 0x1.6db6db4277cb5p-5, 0x1.333333336e837p-4,
        0x1.555555555539p-3);
    return p;
}

// Above 1/2, asin a = pi / 2 - 2 asin sqrt((1 - a) / 2).
LT_INLINE {F} lt_asin_{F}({F} x) {
    {F} a = __builtin_fabs{f}(x), z = lt_blend_{F}(a > 0.5{f}, 0.5{f} - 0.5{f} * a, a * a);
    {F} t = lt_blend_{F}(a > 0.5{f}, -2 * __builtin_sqrt{f}(z), a);
    {F} q = lt_blend_{F}(a > 0.5{f}, 2, 0);
    return __builtin_copysign{f}(lt_angle_sum_{F}(q, t, t * z * lt_asin_series_{F}(z)), x);
}

// pi / 2 - asin x, or above 1/2, acos a = 2 asin sqrt((1 - a) / 2) = pi - acos(-a).
LT_INLINE {F} lt_acos_{F}({F} x) {
    {F} a = __builtin_fabs{f}(x), z = lt_blend_{F}(a > 0.5{f}, 0.5{f} - 0.5{f} * a, a * a);
    {F} twice = __builtin_copysign{f}(2, x), q = 2 - lt_blend_{F}(a > 0.5{f}, twice, 0);
    {F} t = lt_blend_{F}(a > 0.5{f}, twice * __builtin_sqrt{f}(z), -x);
    return lt_angle_sum_{F}(q, t, t * z * lt_asin_series_{F}(z));
}

// 2^k for a whole k in [-126, 128].
LT_INLINE f32 lt_two_to_f32(f32 k) {
    return lt_from_bits_f32(lt_to_bits_f32(k + (0x1.8p23f + 127)) << 23);
}

// 2^k for a whole k in [-1022, 1024].
LT_INLINE f64 lt_two_to_f64(f64 k) {
    return lt_from_bits_f64(lt_to_bits_f64(k + (0x1.8p52 + 1023)) << 52);
}

// (sinh r - r) / r^3 from z = r^2, for |r| <= ln(2) / 2, which gives sinh r to 2^-34.3.
LT_INLINE f32 lt_sinh_series_f32(f32 z) {
    f32 p = HORNER_f32(z, 0x1.a2e31p-13f, 0x1.110fbep-7f, 0x1.555556p-3f);
    return p;
}

// (sinh r - r) / r^3 from z = r^2, for |r| <= ln(2) / 2, which gives sinh r to 2^-61.7.
LT_INLINE f64 lt_sinh_series_f64(f64 z) {
    f64 p = HORNER_f64(z, 0x1.af601c83dcbd9p-26, 0x1.71ddf79e12323p-19, 0x1.a01a01b0250dp-13,
        0x1.111111110f624p-7, 0x1.5555555555559p-3);
    return p;
}

// (cosh r - 1) / r^2 from z = r^2, for |r| <= ln(2) / 2, which gives cosh r to 2^-33.3.
LT_INLINE f32 lt_cosh_series_f32(f32 z) {
    f32 p = HORNER_f32(z, 0x1.6d4f3cp-10f, 0x1.5554e6p-5f, 0x1p-1f);
    return p;
}

// (cosh r - 1) / r^2 from z = r^2, for |r| <= ln(2) / 2, which gives cosh r to 2^-58.0.
LT_INLINE f64 lt_cosh_series_f64(f64 z) {
    f64 p = HORNER_f64(z, 0x1.28af9aebd5675p-22, 0x1.a019976ccaec2p-16, 0x1.6c16c18548dd4p-10,
        0x1.5555555550243p-5, 0x1.000000000000bp-1);
    return p;
}

// (e^|x| + sign e^-|x|) / 2 = 2^(k - 1) ((1 + w) cosh r + (1 - w) sinh r), where |x| = k ln(2) + r
// and w = sign 4^-k. The power comes in two factors, because it overflows before the result does.
LT_INLINE {F} lt_hyperbolic_{F}({F} x, {F} sign) {
    const {F} limit = sizeof x == 4 ? 90 : 711, log2_e = 0x1.71547652b82fep0;
    const {F} ln2 = 0x1.62e42fefa39efp-1;
    const {F} ln2_low = (0x1.62e42fefa39efp-1 - ln2) + 0x1.abc9e3b39803fp-56;
    {F} a = lt_blend_{F}(__builtin_fabs{f}(x) > limit, limit, __builtin_fabs{f}(x));
    {F} k = __builtin_rint{f}(a * log2_e);
    {F} w = sign * lt_two_to_{F}(-2 * lt_blend_{F}(k < 40, k, 40));
    {F} head = __builtin_fma{f}(k, -ln2, a), r_low = k * -ln2_low, r = head + r_low, z = r * r;
    {F} odd = __builtin_fma{f}(r * z, lt_sinh_series_{F}(z), r_low);
    {F} sum = 1 + w, lows = __builtin_fma{f}(1 - w, odd, 1 - sum + w);
    {F} tail = __builtin_fma{f}(sum * z, lt_cosh_series_{F}(z), lows);
    return (__builtin_fma{f}(1 - w, head, sum) + tail) * 2 * lt_two_to_{F}(k - 2);
}

LT_INLINE {F} lt_sinh_{F}({F} x) {
    return __builtin_copysign{f}(lt_hyperbolic_{F}(x, -1), x);
}

LT_INLINE {F} lt_cosh_{F}({F} x) {
    return lt_hyperbolic_{F}(x, 1);
}

// ln(1 + f) - f for 1 + f in [sqrt(1/2), sqrt(2)].
LT_INLINE f32 lt_log_tail_f32(f32 f) { return f * f * lt_log_series_f32(f); }

// ln(2^octaves x (1 + nudge)), for a tiny nudge.
LT_INLINE {F} lt_log_nudged_{F}({F} x, {F} octaves, {F} nudge) {
    const {F} ln2 = 0x1.62e42fefa39efp-1;
    const {F} ln2_low = (0x1.62e42fefa39efp-1 - ln2) + 0x1.abc9e3b39803fp-56;
    {F} k, f = lt_log_split_{F}(x, &k);
    {F} tail = lt_log_tail_{F}(f) + __builtin_fma{f}(k + octaves, ln2_low, nudge);
    return lt_log_limits_{F}(x, __builtin_fma{f}(k + octaves, ln2, f + tail));
}

// ln(a + sqrt(a^2 + 1)), with the roundings of the root and the sum made good. For a huge a, whose
// square may overflow, it is ln 2a.
LT_INLINE {F} lt_asinh_{F}({F} x) {
    {F} a = __builtin_fabs{f}(x), square = __builtin_fma{f}(a, a, 1);
    {F} root = __builtin_sqrt{f}(square);
    {F} missed = __builtin_fma{f}(-root, root, square) + __builtin_fma{f}(a, a, 1 - square);
    {F} sum = root + a;
    {F} nudge = __builtin_fma{f}(0.5{f}, missed, root * (root - sum + a)) / (root * sum);
    _Bool is_huge = a > 0x1p28{f};
    {F} y = lt_log_nudged_{F}(lt_blend_{F}(is_huge, a, sum), lt_blend_{F}(is_huge, 1, 0),
        lt_blend_{F}(is_huge, 0, nudge));
    return lt_blend_{F}(square == 1, x, __builtin_copysign{f}(y, x));
}

// ln(x + sqrt(x^2 - 1)), in the manner of asinh.
LT_INLINE {F} lt_acosh_{F}({F} x) {
    {F} square = x * x, root = __builtin_sqrt{f}(__builtin_fma{f}(x, x, -1));
    {F} missed = __builtin_fma{f}(-root, root, square - 1) + __builtin_fma{f}(x, x, -square);
    {F} sum = x + root;
    {F} nudge = __builtin_fma{f}(0.5{f}, missed, root * (x - sum + root)) / (root * sum);
    _Bool is_huge = x > 0x1p28{f};
    {F} y = lt_log_nudged_{F}(lt_blend_{F}(is_huge, x, sum), lt_blend_{F}(is_huge, 1, 0),
        lt_blend_{F}(is_huge | (x == 1), 0, nudge));
    return lt_blend_{F}(x < 1, __builtin_nan{f}(""), y);
}

// ln((1 + a) / (1 - a)) / 2, with the roundings of the quotient and its two terms made good.
LT_INLINE {F} lt_atanh_{F}({F} x) {
    {F} a = __builtin_fabs{f}(x), above = 1 + a, below = 1 - a, ratio = above / below;
    {F} lows = __builtin_fma{f}(-ratio, 1 - below - a, 1 - above + a);
    {F} y = lt_log_nudged_{F}(ratio, 0, (__builtin_fma{f}(-ratio, below, above) + lows) / above);
    return lt_blend_{F}(__builtin_fma{f}(a, a, 1) == 1, x, __builtin_copysign{f}(0.5{f} * y, x));
}

// cbrt(1 + f) for 1 + f in [sqrt(1/2), sqrt(2)], to 2^-13.7.
LT_INLINE f32 lt_cbrt_series_f32(f32 f) {
    f32 p = HORNER_f32(f, 0x1.dcf502p-5f, -0x1.d9f996p-4f, 0x1.55a10ep-2f, 0x1.00048ap0f);
    return p;
}

// cbrt(1 + f) for 1 + f in [sqrt(1/2), sqrt(2)], to 2^-22.5.
LT_INLINE f64 lt_cbrt_series_f64(f64 f) {
    f64 p = HORNER_f64(f, -0x1.4deef9548ef2ap-6, 0x1.121b7008d62f2p-5, -0x1.568f8bf47fb1fp-5,
        0x1.f8517f46e4ff4p-5, -0x1.c70240057d567p-4, 0x1.5555f2c418a83p-2, 0x1.fffffbdbdd229p-1);
    return p;
}

// With |x| = 8^q m and m = 2^j (1 + f), a guess at m's root is finished by one step of Halley's
// method. Its residual is carried in two words, so exact roots come out exact.
LT_INLINE {F} lt_cbrt_{F}({F} x) {
    const {F} root_of_two = 0x1.428a2f98d728bp0;
    {F} a = __builtin_fabs{f}(x), k, f = lt_log_split_{F}(a, &k);
    {F} q = __builtin_rint{f}(k * (1.0{f} / 3)), j = k - 3 * q, m = (1 + f) * lt_two_to_{F}(j);
    {F} factor = lt_blend_{F}(j > 0, root_of_two, lt_blend_{F}(j < 0, 1 / root_of_two, 1));
    {F} y = factor * lt_cbrt_series_{F}(f), square = y * y;
    {F} square_low = __builtin_fma{f}(y, y, -square);
    {F} missed = __builtin_fma{f}(-y, square_low, __builtin_fma{f}(-y, square, m));
    y = __builtin_fma{f}(y, missed / (3 * m - 2 * missed), y) * lt_two_to_{F}(q);
    return lt_blend_{F}((a > 0) & (a < __builtin_inf{f}()), __builtin_copysign{f}(y, x), x);
}

// (tan r - r) / r^3 from z = r^2, for the same r as in sin, which gives tan r to 2^-28.0.
LT_INLINE f32 lt_tan_series_f32(f32 z) {
    f32 p = HORNER_f32(z, 0x1.4dcfccp-8f, -0x1.726702p-10f, 0x1.8b2b6ep-7f, 0x1.54b534p-6f,
        0x1.bba7a6p-5f, 0x1.1108eep-3f, 0x1.555572p-2f);
    return p;
}

// (tan r - r) / r^3 from z = r^2, for the same r as in sin, which gives tan r to 2^-60.0.
LT_INLINE f64 lt_tan_series_f64(f64 z) {
    f64 p = HORNER_f64(z, 0x1.45b215bddd223p-17, -0x1.903ee6bd395d4p-16, 0x1.90e30a6b31715p-15,
        -0x1.9cf529cc3bd9bp-16, 0x1.168b7878147dbp-14, 0x1.605b6ac279422p-14, 0x1.fecf80c2daa35p-13,
        0x1.34c2d75a80a59p-11, 0x1.7db0df8d8047cp-10, 0x1.d6d2f4489912p-9, 0x1.226e3a31e928cp-7,
        0x1.664f485fb4ccap-6, 0x1.ba1ba1bab278ap-5, 0x1.11111111106dap-3, 0x1.555555555555dp-2);
    return p;
}

// Right up to the near limit, and for infinities and NaN. The reduction is that of sin, but r and
// tan r are carried in two words. For an odd k the result is -1 / tan r.
LT_INLINE {F} lt_tan_near_{F}({F} x) {
    const {F} shifter = sizeof x == 4 ? 0x1.8p23 : 0x1.8p52, per_quarter = 0x1.45f306dc9c883p-1;
    const f64 quarter[] = {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};
    const {F} first = quarter[0], second = quarter[0] - first + quarter[1];
    const {F} third = quarter[0] - first - second + quarter[1] + quarter[2];
    {F} a = __builtin_fabs{f}(x), shifted = __builtin_fma{f}(a, per_quarter, shifter);
    {F} k = shifted - shifter, head = __builtin_fma{f}(k, -first, a), step = k * second;
    {F} rough = head - step, low = head - rough - step - __builtin_fma{f}(k, second, -step);
    low = __builtin_fma{f}(k, -third, low);
    {F} r = rough + low, r_low = rough - r + low, z = r * r;
    {F} tail = __builtin_fma{f}(r * z, lt_tan_series_{F}(z), __builtin_fma{f}(r_low, z, r_low));
    {F} t = r + tail, t_low = r - t + tail, inverse = -1 / t;
    {F} missed = __builtin_fma{f}(inverse, t_low, __builtin_fma{f}(inverse, t, 1));
    _Bool is_odd = lt_to_bits_{F}(shifted) & 1;
    {F} y = lt_blend_{F}(is_odd, __builtin_fma{f}(inverse, missed, inverse), t);
    return y * __builtin_copysign{f}(1, x);
}

// Right everywhere, but the library call keeps a loop scalar.
LT_INLINE {F} lt_tan_{F}({F} x) {
    return __builtin_fabs{f}(x) > lt_near_limit_{F} ? ({F})__builtin_tan(x) : lt_tan_near_{F}(x);
}
