// The reference workloads tuned by hand: a yardstick for the code that the compiler emits.
//
// They are written for exactly two threads and for the sizes that each function states, and they
// update their state in place. exp and log skip special values.
#include <math.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 2, LANES = 16, MAX_SIDE = 8192 };

typedef float vector __attribute__((vector_size(4 * LANES), aligned(4)));
#define AT(pointer) (*(vector*)(pointer))

// The rows beyond a grid's edge.
static float zeros_f32[MAX_SIDE];
static double zeros_f64[MAX_SIDE];

static inline float sum_lanes(vector v) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int i = 0; i < LANES; i++) sum += v[i];
  return sum;
}

typedef union {
  float value;
  int bits;
} float_bits;

// 2^n exp(r), where x = n log 2 + r. Adding 1.5 * 2^23 rounds to an integer.
static inline float fast_exp(float x) {
  x = x < -87.f ? -87.f : x;
  x = x > 88.f ? 88.f : x;
  float n = (x * 1.44269504f + 12582912.f) - 12582912.f;
  float r = x - n * 0.693359375f + n * 2.12194440e-4f;
  float tail = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)));
  float_bits scale = {.bits = ((int)n + 127) << 23};
  return (1.f + r * (1.f + r * (.5f + r * (1.f / 6 + r * tail)))) * scale.value;
}

// e log 2 + 2 atanh((m - 1) / (m + 1)), where x = 2^e m and m is within a factor sqrt(2) of 1.
static inline float fast_log(float x) {
  float_bits m = {x};
  int e = (m.bits - 0x3f3504f3) >> 23;
  m.bits -= e * (1 << 23);
  float s = (m.value - 1) / (m.value + 1), q = s * s;
  return e * 0.69314718f + 2 * s * (1 + q * (1.f / 3 + q * (.2f + q * (1.f / 7 + q / 9))));
}

// ---- Lasso: the matrix is read once per iteration.

// Takes the residuals of four rows, and adds their share of the gradient while they are in cache.
static inline float lasso_rows(int n, const float* restrict a, const float* restrict z,
                               const float* restrict b, float* restrict gradient) {
  vector s0 = {0}, s1 = {0}, s2 = {0}, s3 = {0};
  for (int j = 0; j < n; j += LANES) {
    vector v = AT(z + j);
    s0 += AT(a + j) * v;
    s1 += AT(a + n + j) * v;
    s2 += AT(a + 2 * n + j) * v;
    s3 += AT(a + 3 * n + j) * v;
  }
  float r0 = sum_lanes(s0) - b[0], r1 = sum_lanes(s1) - b[1];
  float r2 = sum_lanes(s2) - b[2], r3 = sum_lanes(s3) - b[3];
  for (int j = 0; j < n; j += LANES) {
    if (n > 1024)  // memory would otherwise idle during this loop
      for (int row = 4; row < 8; row++) __builtin_prefetch(a + row * n + j, 0, 2);
    AT(gradient + j) +=
        AT(a + j) * r0 + AT(a + n + j) * r1 + AT(a + 2 * n + j) * r2 + AT(a + 3 * n + j) * r3;
  }
  return r0 * r0 + r1 * r1 + r2 * r2 + r3 * r3;
}

// g0 and g1 are the two threads' gradients, which are cleared for the next iteration.
static inline void lasso_update(int n, float* restrict x, float* restrict z, float* restrict g0,
                                float* restrict g1, float step, float weight, float momentum) {
#pragma omp simd
  for (int j = 0; j < n; j++) {
    float v = z[j] - step * (g0[j] + g1[j]), size = fabsf(v) - step * weight;
    float next = copysignf(size > 0 ? size : 0, v);
    z[j] = next + momentum * (next - x[j]);
    x[j] = next;
    g0[j] = g1[j] = 0;
  }
}

// m divides by 4 and n by 16. Returns the smooth part of the cost.
float lasso(int m, int n, int iterations, float* x, float* z, float* a, float* b, float step,
            float weight) {
  size_t bytes = THREADS * n * sizeof(float);
  float *gradients = memset(aligned_alloc(64, bytes), 0, bytes), t = 1, cost = 0;
  for (int k = 0; k < iterations; k++) {
    cost = 0;
    if (m * n < 100000) {  // too little work to wake a thread for
      for (int i = 0; i < m; i += 4) cost += lasso_rows(n, a + (long)i * n, z, b + i, gradients);
    } else {
#pragma omp parallel for num_threads(THREADS) reduction(+ : cost)
      for (int i = 0; i < m; i += 4)
        cost += lasso_rows(n, a + (long)i * n, z, b + i, gradients + n * omp_get_thread_num());
    }
    float t_next = (1 + sqrtf(1 + 4 * t * t)) / 2;
    lasso_update(n, x, z, gradients, gradients + n, step, weight, (t - 1) / t_next);
    t = t_next;
  }
  free(gradients);
  return cost / 2;
}

// ---- Total variation: `depth` iterations per pass over memory.

static inline void tv_dual_row(int n, int i, const float* restrict u_bar, float* restrict py,
                               float* restrict px, float weight) {
  long start = (long)i * n;
  u_bar += start, py += start, px += start;
  const float* below = i < n - 1 ? u_bar + n : u_bar;
#define DUAL(dx)                                                             \
  {                                                                          \
    float y = py[j] + .35f * (below[j] - u_bar[j]), x = px[j] + .35f * (dx); \
    float length = sqrtf(y * y + x * x) / weight;                            \
    float shrink = 1 / (length > 1 ? length : 1);                            \
    py[j] = y * shrink;                                                      \
    px[j] = x * shrink;                                                      \
  }
#pragma omp simd
  for (int j = 0; j < n - LANES; j++) DUAL(u_bar[j + 1] - u_bar[j])
  for (int j = n - LANES; j < n; j++) DUAL(j < n - 1 ? u_bar[j + 1] - u_bar[j] : 0)
}

static inline void tv_primal_row(int n, int i, float* restrict u, float* restrict u_bar,
                                 const float* restrict py, const float* restrict px,
                                 const float* restrict noisy) {
  long start = (long)i * n;
  u += start, u_bar += start, py += start, px += start, noisy += start;
  const float* above = i ? py - n : zeros_f32;
#define PRIMAL(left)                                                                     \
  {                                                                                      \
    float next = (u[j] + .35f * (py[j] - above[j] + px[j] - (left) + noisy[j])) / 1.35f; \
    u_bar[j] = 2 * next - u[j];                                                          \
    u[j] = next;                                                                         \
  }
  for (int j = 0; j < LANES; j++) PRIMAL(j ? px[j - 1] : 0)
#pragma omp simd
  for (int j = LANES; j < n; j++) PRIMAL(px[j - 1])
}

// Each thread sweeps its half with step t lagging t rows, and stays t rows clear of the middle;
// one thread then fills that wedge. `depth` divides `iterations`.
void tv(int n, int iterations, int depth, float* u, float* u_bar, float* py, float* px,
        float* noisy, float weight) {
  int middle = n / 2;
#pragma omp parallel num_threads(THREADS)
  for (int k = 0; k < iterations; k += depth) {
    int lower = omp_get_thread_num();
    for (int front = lower ? middle : 0; front < (lower ? n + depth : middle); front++)
      for (int t = 0; t < depth; t++) {
        int i = front - t;
        if (!lower) {
          if (i >= 0 && i < middle - t) {
            tv_dual_row(n, i, u_bar, py, px, weight);
            tv_primal_row(n, i, u, u_bar, py, px, noisy);
          }
        } else if (i < n) {
          if (i >= middle + t) tv_dual_row(n, i, u_bar, py, px, weight);
          if (i > middle + t) tv_primal_row(n, i, u, u_bar, py, px, noisy);
        }
      }
#pragma omp barrier
#pragma omp single
    for (int t = 0; t < depth; t++) {
      for (int i = middle - t; i < middle + t; i++) tv_dual_row(n, i, u_bar, py, px, weight);
      for (int i = middle - t; i <= middle + t; i++) tv_primal_row(n, i, u, u_bar, py, px, noisy);
    }
  }
}

// ---- Conjugate gradients: three passes, since each reduction feeds the next one.

// One row of A p. Returns its share of p . A p.
static inline double poisson_row(int n, int i, const double* restrict p, double* restrict ap) {
  p += (long)i * n, ap += (long)i * n;
  const double *above = i ? p - n : zeros_f64, *below = i < n - 1 ? p + n : zeros_f64;
  double sum = 0;
#define POISSON(j, left, right)                                         \
  {                                                                     \
    double value = 4 * p[j] - (above[j] + below[j] + (left) + (right)); \
    ap[j] = value;                                                      \
    sum += value * p[j];                                                \
  }
  POISSON(0, 0, p[1])
#pragma omp simd reduction(+ : sum)
  for (int j = 1; j < n - 1; j++) POISSON(j, p[j - 1], p[j + 1])
  POISSON(n - 1, p[n - 2], 0)
  return sum;
}

// The small case is spelt out, because even a parallel region of one thread has a cost.
void cg(int n, int iterations, double* restrict x, double* restrict r, double* restrict p,
        double rr, double* restrict ap) {
  long size = (long)n * n;
  for (int k = 0; k < iterations; k++) {
    double pap = 0, rr_next = 0;
    if (n < 128) {
      for (int i = 0; i < n; i++) pap += poisson_row(n, i, p, ap);
      double alpha = rr / pap;
#pragma omp simd reduction(+ : rr_next)
      for (long j = 0; j < size; j++) {
        r[j] -= alpha * ap[j];
        rr_next += r[j] * r[j];
      }
      double beta = rr_next / rr;
      for (long j = 0; j < size; j++) {
        x[j] += alpha * p[j];
        p[j] = r[j] + beta * p[j];
      }
    } else {
#pragma omp parallel for num_threads(THREADS) reduction(+ : pap)
      for (int i = 0; i < n; i++) pap += poisson_row(n, i, p, ap);
      double alpha = rr / pap;
#pragma omp parallel for simd num_threads(THREADS) reduction(+ : rr_next)
      for (long j = 0; j < size; j++) {
        r[j] -= alpha * ap[j];
        rr_next += r[j] * r[j];
      }
      double beta = rr_next / rr;
#pragma omp parallel for simd num_threads(THREADS)
      for (long j = 0; j < size; j++) {
        x[j] += alpha * p[j];
        p[j] = r[j] + beta * p[j];
      }
    }
    rr = rr_next;
  }
}

// ---- Heat: tiled in time like total variation, between two buffers.

static inline void heat_row(int n, int i, const float* restrict u, float* restrict next) {
  u += (long)i * n, next += (long)i * n;
  const float *above = i ? u - n : zeros_f32, *below = i < n - 1 ? u + n : zeros_f32;
#define HEAT(left, right) next[j] = u[j] + .2f * (above[j] + below[j] + (left) + (right) - 4 * u[j])
  for (int j = 0; j < LANES; j++) HEAT(j ? u[j - 1] : 0, u[j + 1]);
#pragma omp simd
  for (int j = LANES; j < n - LANES; j++) HEAT(u[j - 1], u[j + 1]);
  for (int j = n - LANES; j < n; j++) HEAT(u[j - 1], j < n - 1 ? u[j + 1] : 0);
}

// `depth` is even, so the result ends in `u`, and it divides `iterations`.
void heat(int n, int iterations, int depth, float* u, float* spare) {
  float* buffers[2] = {u, spare};
  int middle = n / 2;
#pragma omp parallel num_threads(THREADS)
  for (int k = 0; k < iterations; k += depth) {
    int lower = omp_get_thread_num();
    for (int front = lower ? middle : 0; front < (lower ? n + depth : middle); front++)
      for (int t = 0; t < depth; t++) {
        int i = front - t;
        if (lower ? i >= middle + t && i < n : i >= 0 && i < middle - t)
          heat_row(n, i, buffers[t & 1], buffers[(t + 1) & 1]);
      }
#pragma omp barrier
#pragma omp single
    for (int t = 0; t < depth; t++)
      for (int i = middle - t; i < middle + t; i++)
        heat_row(n, i, buffers[t & 1], buffers[(t + 1) & 1]);
  }
}

// ---- Logistic regression: a block of rows at a time, so that exp and log run on whole vectors.

enum { FEATURES = 64, ROW = FEATURES / LANES, BLOCK = 32 };

// There are 64 features, and m divides by 32. Returns the loss.
float logistic(int m, int iterations, float* w, float* velocity, float* features, float* labels) {
  float loss = 0;
  for (int k = 0; k < iterations; k++) {
    float gradient[FEATURES] = {0};
    loss = 0;
#pragma omp parallel for num_threads(THREADS) reduction(+ : gradient[ : FEATURES], loss)
    for (int i = 0; i < m; i += BLOCK) {
      const vector *weights = (vector*)w, *block = (vector*)(features + (long)i * FEATURES);
      float z[BLOCK];
      for (int r = 0; r < BLOCK; r++) {
        const vector* row = block + ROW * r;
        for (int q = 0; q < ROW; q++) __builtin_prefetch(row + ROW * BLOCK + q);
        z[r] = sum_lanes(row[0] * weights[0] + row[1] * weights[1] + row[2] * weights[2] +
                         row[3] * weights[3]);
      }
#pragma omp simd reduction(+ : loss)
      for (int r = 0; r < BLOCK; r++) {
        float margin = labels[i + r] * z[r];
        loss += fast_log(1 + fast_exp(-margin));
        z[r] = -labels[i + r] / (1 + fast_exp(margin));
      }
      vector share[ROW] = {0};
      for (int r = 0; r < BLOCK; r++)
        for (int q = 0; q < ROW; q++) share[q] += block[ROW * r + q] * z[r];
      for (int q = 0; q < ROW; q++) AT(gradient + LANES * q) += share[q];
    }
    for (int j = 0; j < FEATURES; j++) {
      velocity[j] = .9f * velocity[j] - .5f * gradient[j] / m;
      w[j] += velocity[j];
    }
  }
  return loss / m;
}

// ---- Sinkhorn: one row of the cost matrix exists at a time.

static void soft_min(int n, const float* restrict from, const float* restrict to,
                     const float* restrict g, float* restrict f) {
#pragma omp parallel for num_threads(THREADS)
  for (int i = 0; i < n; i++) {
    float row[MAX_SIDE], low = INFINITY, sum = 0;
#pragma omp simd reduction(min : low)
    for (int j = 0; j < n; j++) {
      float x = from[i] - to[j], y = from[n + i] - to[n + j], z = from[2 * n + i] - to[2 * n + j];
      row[j] = (x * x + y * y + z * z) * 2 - g[j];
      low = row[j] < low ? row[j] : low;
    }
#pragma omp simd reduction(+ : sum)
    for (int j = 0; j < n; j++) sum += fast_exp(low - row[j]);
    f[i] = low - logf(sum / n);
  }
}

// The points come transposed, as (3, n).
void sinkhorn(int n, int iterations, float* f, float* g, float* source, float* target) {
  for (int k = 0; k < iterations; k++) {
    soft_min(n, source, target, g, f);
    soft_min(n, target, source, f, g);
  }
}
