// Causal convolutions, and the gates and scales around them. Sequences are (STEPS, WIDTH), oldest step first.
// A forward kernel stores its activation's derivative in `derivative`, since that shares most of the work.

// z Phi(z), with the normal distribution's tail by formula 26.2.17 of Abramowitz and Stegun (error 7.5e-8).
static inline __attribute__((always_inline)) V apply_exact_gelu(const V z, V *derivative) {
    const V density = 0.39894228f * bounded_exp(-0.5f * z * z), t = 1.0f / (1.0f + 0.2316419f * fabs(z));
    const V tail = density * t * ((((1.330274429f * t - 1.821255978f) * t + 1.781477937f) * t - 0.356563782f) * t + 0.31938153f);
    const V cumulative = z < 0.0f ? tail : 1.0f - tail;
    *derivative = cumulative + z * density;
    return z * cumulative;
}

static inline __attribute__((always_inline)) V apply_silu(const V z, V *derivative) {
    const V s = sigmoid(z);
    *derivative = s + z * s * (1.0f - s);
    return z * s;
}

__kernel void ExactGELU(__global const V *x, __global V *y, __global V *derivative, const int size, const int copies) {
    EACH(i, copies * size) {
        V local_derivative;
        y[i] = apply_exact_gelu(x[i], &local_derivative);
        GIVE(derivative, i, local_derivative);
    }
}

__kernel void ExactGELUGrad(__global const P *derivative, __global const P *dy, __global P *dx, const int size, const int copies) {
    MAP(P, dx, i, PACKS(copies * size), dy[i] * derivative[i]);
}

// y[t] = x[STEPS - 1 - t]. Its own backward.
__kernel void ReverseSteps(__global const V *x, __global V *y) {
    MAP(V, y, i, STEPS * WIDTH, x[(STEPS - 1 - i / WIDTH) * WIDTH + i % WIDTH]);
}

// y[t,c] = gamma[c] x[t,c] + beta[c], or without SHIFT the product alone.
__kernel void ChannelAffine(__global const V *x, __global const float *gamma, __global const float *beta, __global V *y) {
    MAP(V, y, i, STEPS * WIDTH, gamma[(uint)i % WIDTH] * x[i] + (SHIFT ? beta[(uint)i % WIDTH] : 0.0f));
}

// A CPU processes adjacent channels together, to use whole cache lines.
#define CHANNELS (WORKERS == 1 && WIDTH % 4 == 0 ? 4 : 1)

__kernel void ChannelAffineGrad(__global const V *x, __global const float *gamma, __global const V *dy, __global V *dx,
                                __global float *dgamma, __global float *dbeta) {
    MAP(V, dx, i, STEPS * WIDTH, dy[i] * gamma[(uint)i % WIDTH]);
    EACH(item, NEEDED(dgamma) * WIDTH / CHANNELS) {
        const int first = item * CHANNELS;
        V product_sum[CHANNELS], sum[CHANNELS];
        UNROLL for (int c = 0; c < CHANNELS; c++) product_sum[c] = sum[c] = 0.0f;
        DEEP_LOOP for (int at = first; at < STEPS * WIDTH; at += WIDTH)
            UNROLL for (int c = 0; c < CHANNELS; c++) {
                product_sum[c] += dy[at + c] * x[at + c];
                sum[c] += dy[at + c];
            }
        UNROLL for (int c = 0; c < CHANNELS; c++) {
            dgamma[first + c] += total(product_sum[c]);
            if (NEEDED(dbeta)) dbeta[first + c] += total(sum[c]);
        }
    }
}

// The second half of a dilated convolution, whose products z[t,j,c] = w[c,:,j] . x[t] a dense kernel has computed:
//
//   y[t,c] = bias[c] + sum_j z[t - LAG(c, j), j, c], through the exact GELU if WITH_GELU   z (STEPS, TAPS, WIDTH)
//
// The first GROUP channels have the dilation DILATION, and each later group twice that of the previous group.
#define LAG(c, j) ((TAPS - 1 - (j)) * (DILATION << (uint)(c) / GROUP))

__kernel void CausalConvTaps(__global const V *z, __global const float *bias, __global V *y, __global V *derivative) {
    EACH(i, STEPS * WIDTH) {
        const int t = (uint)i / WIDTH, c = (uint)i % WIDTH;
        V sum = bias[c], local_derivative = 1.0f;
        UNROLL for (int j = 0; j < TAPS; j++)
            if (t >= LAG(c, j)) sum += z[((t - LAG(c, j)) * TAPS + j) * WIDTH + c];
        y[i] = WITH_GELU ? apply_exact_gelu(sum, &local_derivative) : sum;
        GIVE(derivative, i, local_derivative);
    }
}

#define BEFORE_GELU(at) (WITH_GELU ? dy[at] * derivative[at] : dy[at])
__kernel void CausalConvTapsGrad(__global const V *derivative, __global const V *dy, __global V *dz, __global float *dbias) {
    EACH(i, NEEDED(dz) * STEPS * WIDTH) {
        const int t = (uint)i / WIDTH, c = (uint)i % WIDTH;
        UNROLL for (int j = 0; j < TAPS; j++)
            GIVE(dz, (t * TAPS + j) * WIDTH + c, t + LAG(c, j) < STEPS ? BEFORE_GELU(i + LAG(c, j) * WIDTH) : (V)0.0f);
    }
    EACH(c, NEEDED(dbias) * WIDTH) {
        V sum = 0.0f;
        DEEP_LOOP for (int at = c; at < STEPS * WIDTH; at += WIDTH) sum += BEFORE_GELU(at);
        dbias[c] += total(sum);
    }
}

// y[t,c] = SiLU(sum_j w[c,j] x[t - (TAPS - 1 - j), c] + w[c,TAPS]): each channel has its own filter.
__kernel void ChannelConv(__global const V *x, __global const float *w, __global V *y, __global V *derivative) {
    EACH(i, STEPS * WIDTH) {
        __global const float *filter = w + (uint)i % WIDTH * (TAPS + 1);
        V sum = filter[TAPS], local_derivative;
        UNROLL for (int j = 0; j < TAPS; j++)
            if (i >= (TAPS - 1 - j) * WIDTH) sum += filter[j] * x[i - (TAPS - 1 - j) * WIDTH];
        y[i] = apply_silu(sum, &local_derivative);
        GIVE(derivative, i, local_derivative);
    }
}

static inline __attribute__((always_inline)) V backpropagate_taps(__global const V *dy, __global const V *derivative, __global const float *w,
                                                            const int i, const int size, const int width, const int taps) {
    V sum = 0.0f;
    UNROLL for (int lag = 0; lag < taps; lag++)
        if (i + lag * width < size) sum += w[(uint)i % width * (taps + 1) + taps - 1 - lag] * (dy[i + lag * width] * derivative[i + lag * width]);
    return sum;
}

// An item sums WEIGHT_BLOCK of a channel's weights: on a CPU all of them, so that it reads the channel once.
#define WEIGHT_BLOCK (WORKERS == 1 ? TAPS + 1 : 1)

__kernel void ChannelConvGrad(__global const V *x, __global const float *w, __global const V *derivative, __global const V *dy,
                              __global V *dx, __global float *dw) {
    MAP(V, dx, i, STEPS * WIDTH, backpropagate_taps(dy, derivative, w, i, STEPS * WIDTH, WIDTH, TAPS));
    EACH(item, NEEDED(dw) * WIDTH * (TAPS + 1) / WEIGHT_BLOCK) {
        const int c = item % WIDTH, first = WEIGHT_BLOCK > 1 ? 0 : item / WIDTH;
        V sums[WEIGHT_BLOCK];
        UNROLL for (int j = 0; j < WEIGHT_BLOCK; j++) sums[j] = 0.0f;
        DEEP_LOOP for (int at = c; at < STEPS * WIDTH; at += WIDTH)
            UNROLL for (int j = 0; j < WEIGHT_BLOCK; j++) {
                const int from = at - (TAPS - 1 - first - j) * WIDTH;
                sums[j] += dy[at] * derivative[at] * (first + j == TAPS ? (V)1.0f : from < 0 ? (V)0.0f : x[from]);
            }
        UNROLL for (int j = 0; j < WEIGHT_BLOCK; j++) dw[c * (TAPS + 1) + first + j] += total(sums[j]);
    }
}

// y = v / sqrt(mean of v^2 + 1e-5) over each step, with v = x SiLU(gate).   inverse (STEPS): 1 / that root
__kernel void GatedNorm(__global const V *x, __global const V *gate, __global V *y, __global V *inverse) {
    EACH(t, STEPS) {
        V squares = 0.0f, unused;
        LONG_LOOP for (int at = t * WIDTH; at < (t + 1) * WIDTH; at++) {
            const V v = y[at] = x[at] * apply_silu(gate[at], &unused);
            squares += v * v;
        }
        const V factor = inverse[t] = 1.0f / sqrt(squares * (1.0f / WIDTH) + 1e-5f);
        LONG_LOOP for (int at = t * WIDTH; at < (t + 1) * WIDTH; at++) y[at] *= factor;
    }
}

__kernel void GatedNormGrad(__global const V *x, __global const V *gate, __global const V *y, __global const V *inverse,
                            __global const V *dy, __global V *dx, __global V *dgate) {
    EACH(t, STEPS) {
        V product_sum = 0.0f, derivative;
        LONG_LOOP for (int at = t * WIDTH; at < (t + 1) * WIDTH; at++) product_sum += dy[at] * y[at];
        LONG_LOOP for (int at = t * WIDTH; at < (t + 1) * WIDTH; at++) {
            const V dv = inverse[t] * (dy[at] - y[at] * (product_sum * (1.0f / WIDTH))), gate_value = apply_silu(gate[at], &derivative);
            GIVE(dx, at, dv * gate_value);
            GIVE(dgate, at, dv * x[at] * derivative);
        }
    }
}
