// Attention between tokens of complex numbers, stored (re, im).
//
//   t[u,h,j] = q[u,h] . k[j,h] / sqrt(KEY), with no conjugate
//   s = p e^(i Im t), where p is the softmax of Re t over j, so that phases are preserved and no terms cancel
//   y[u,h] = sum_j s[u,h,j] v[j,h]
//
// qkv (UNITS, 3, HEADS, KEY, 2)   t, s (UNITS, HEADS, UNITS, 2)   p (UNITS, HEADS, UNITS)   y (UNITS, HEADS, KEY, 2)
// An item computes TOKEN_BLOCK tokens of a row of scores, or OUT_BLOCK tokens of one coordinate.

#define QKV(token, part, h) ((((token) * 3 + (part)) * HEADS + (h)) * KEY * 2)
#define TOKEN(u) ((u) * HEADS * KEY * 2)
#define PAIR(u, h, j) (((u) * HEADS + (h)) * UNITS + (j))

// (re, im) += a * b, or with `sign` -1, a * conj(b).
#define ADD_COMPLEX(re, im, a, b, sign)                           \
    do {                                                          \
        re += (a)[0] * (b)[0];                                    \
        im += (a)[1] * (b)[0];                                    \
        re = sign > 0 ? re - (a)[1] * (b)[1] : re + (a)[1] * (b)[1]; \
        im = sign > 0 ? im + (a)[0] * (b)[1] : im - (a)[0] * (b)[1]; \
    } while (0)

// For TOKEN_BLOCK tokens from `first`: (re, im) = `row` . their vector `part` of head h.
#define ROW_PRODUCTS(row, part, sign)                                                     \
    V re[TOKEN_BLOCK], im[TOKEN_BLOCK];                                                    \
    UNROLL for (int j = 0; j < TOKEN_BLOCK; j++) re[j] = im[j] = 0.0f;                     \
    LONG_LOOP for (int n = 0; n < KEY; n++) {                                              \
        const int d = 2 * TURN(n, item, KEY);                                              \
        UNROLL for (int j = 0; j < TOKEN_BLOCK; j++) ADD_COMPLEX(re[j], im[j], (row) + d, qkv + QKV(first + j, part, h) + d, sign); \
    }

__kernel void ComplexMHAttentionScore(__global const V *qkv, __global V *t) {
    EACH(item, UNITS * HEADS * UNITS / TOKEN_BLOCK) {
        const int at = item * TOKEN_BLOCK, first = at % UNITS, h = at / UNITS % HEADS, u = at / (UNITS * HEADS);
        ROW_PRODUCTS(qkv + QKV(u, 0, h), 1, 1);
        UNROLL for (int j = 0; j < TOKEN_BLOCK; j++) {
            t[2 * (at + j)] = re[j] * rsqrt((float)KEY);
            t[2 * (at + j) + 1] = im[j] * rsqrt((float)KEY);
        }
    }
}

#define IN_ROW(j) (row * UNITS + TURN(j, row % 4, UNITS))
__kernel void ComplexSoftMax(__global const V *t, __global V *p) {
    EACH(row, UNITS * HEADS) {
        V maximum = t[2 * IN_ROW(0)], sum = 0.0f;
        DEEP_LOOP for (int j = 1; j < UNITS; j++) maximum = larger(maximum, t[2 * IN_ROW(j)]);
        DEEP_LOOP for (int j = 0; j < UNITS; j++) sum += bounded_exp(t[2 * IN_ROW(j)] - maximum);
        const V inverse = 1.0f / sum;
        SWEEP(p, j, UNITS, IN_ROW(j), bounded_exp(t[2 * IN_ROW(j)] - maximum) * inverse);
    }
}

__kernel void ComplexPhases(__global const V *t, __global const V *p, __global V *s) {
    MAP(V, s, i, 2 * UNITS * HEADS * UNITS, p[i / 2] * sine(t[i | 1] * (0.5f * M_1_PI_F) + (i & 1 ? 0.0f : 0.25f)));
}

// (re, im) = the sum over the `other` tokens of a * b, for the tokens `token` of coordinate `at` in head h.
#define TOKEN_SUMS(a, b, sign)                                                    \
    const int at = item % (HEADS * KEY) * 2, h = at / (2 * KEY);                  \
    const int first = item / (HEADS * KEY) * OUT_BLOCK;                           \
    V re[OUT_BLOCK], im[OUT_BLOCK];                                               \
    UNROLL for (int n = 0; n < OUT_BLOCK; n++) re[n] = im[n] = 0.0f;              \
    LOOP(2 * (OUT_BLOCK + 1) * LANES) for (int other = 0; other < UNITS; other++) \
        UNROLL for (int n = 0; n < OUT_BLOCK; n++) {                              \
            const int token = first + n;                                            \
            ADD_COMPLEX(re[n], im[n], a, b, sign);                                \
        }

__kernel void ComplexMHAttentionOut(__global const V *qkv, __global const V *s, __global V *y) {
    EACH(item, UNITS / OUT_BLOCK * HEADS * KEY) {
        TOKEN_SUMS(s + 2 * PAIR(token, h, other), qkv + QKV(other, 2, 0) + at, 1);
        UNROLL for (int n = 0; n < OUT_BLOCK; n++) y[TOKEN(first + n) + at] = re[n], y[TOKEN(first + n) + at + 1] = im[n];
    }
}

// With z = (dy . conj(v)) conj(s): Im z is the gradient of Im t, and Re z - p sum_j Re z that of Re t.
__kernel void ComplexMHAttentionOutGrad(__global const V *qkv, __global const V *s, __global const V *dy, __global V *z) {
    EACH(item, UNITS * HEADS * UNITS / TOKEN_BLOCK) {
        const int at = item * TOKEN_BLOCK, first = at % UNITS, h = at / UNITS % HEADS;
        ROW_PRODUCTS(dy + at / UNITS * KEY * 2, 2, -1);
        UNROLL for (int j = 0; j < TOKEN_BLOCK; j++) {
            __global const V *score = s + 2 * (at + j);
            z[2 * (at + j)] = re[j] * score[0] + im[j] * score[1];
            z[2 * (at + j) + 1] = im[j] * score[0] - re[j] * score[1];
        }
    }
}

// Converts z into the gradient of q . k.
__kernel void ComplexSoftMaxGrad(__global const V *p, __global V *z) {
    EACH(row, UNITS * HEADS) {
        V sum = 0.0f;
        DEEP_LOOP for (int j = 0; j < UNITS; j++) sum += z[2 * IN_ROW(j)];
        SWEEP(z, j, 2 * UNITS, 2 * IN_ROW(j / 2) + j % 2,
              (z[2 * IN_ROW(j / 2) + j % 2] - (j % 2 ? (V)0.0f : p[IN_ROW(j / 2)] * sum)) * rsqrt((float)KEY));
    }
}

// dq = sum_j z conj(k), dk = sum_u z conj(q), dv = sum_u dy conj(s).
#define GRADIENT(part, a, b)                                     \
    EACH(item, UNITS / OUT_BLOCK * HEADS * KEY) {                 \
        TOKEN_SUMS(a, b, -1);                                     \
        UNROLL for (int n = 0; n < OUT_BLOCK; n++) {              \
            GIVE(dqkv, QKV(first + n, part, 0) + at, re[n]);     \
            GIVE(dqkv, QKV(first + n, part, 0) + at + 1, im[n]); \
        }                                                         \
    }

__kernel void ComplexMHAttentionGradients(__global const V *qkv, __global const V *s, __global const V *z,
                                          __global const V *dy, __global V *dqkv) {
    GRADIENT(0, z + 2 * PAIR(token, h, other), qkv + QKV(other, 1, 0) + at)
    GRADIENT(1, z + 2 * PAIR(other, h, token), qkv + QKV(other, 0, 0) + at)
    GRADIENT(2, dy + TOKEN(other) + at, s + 2 * PAIR(other, h, token))
}
