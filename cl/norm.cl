// Normalization over a row, and by running statistics.

// y = (s - mean) / sqrt(variance + 1e-5) over each row of s = scale * (a + b), or without RESIDUAL of s = a.
// With PARTS 2 the values are complex.   a, b, y (ROWS, WIDTH, PARTS)   inverse (ROWS): 1 / that root
// Each of SHARES items reduces the whole row, which is free for adjacent workers, and writes its part of it.
#define SUMMED(at) (RESIDUAL ? scale * (a[at] + b[at]) : a[at])
#define CELL(i, p) ((row * WIDTH + TURN(i, row * SHARES, WIDTH)) * PARTS + (p))
#define SHARED_CELL(i, p) CELL((i) * SHARES + part_index, p)
#define EACH_PART UNROLL for (int p = 0; p < PARTS; p++)

// The sums are of deviations from the mean of the first PIVOTS values. That is within six standard deviations of the row's
// mean, so the variance loses little to rounding.
#define PIVOTS CEIL(WIDTH, 32)

__kernel void Normalize(__global const V *a, __global const V *b, __global V *y, __global V *inverse, const float scale) {
    EACH(item, COPIES * ROWS * SHARES) {
        const int row = (uint)item / SHARES, part_index = (uint)item % SHARES;
        V pivot[PARTS], shift[PARTS], squares[PARTS], variance = 0.0f;
        EACH_PART pivot[p] = shift[p] = squares[p] = 0.0f;
        for (int i = 0; i < PIVOTS; i++) EACH_PART pivot[p] += SUMMED(CELL(i, p)) * (1.0f / PIVOTS);
        _Pragma("unroll 8") for (int i = 0; i < WIDTH; i++)
            EACH_PART {
                const V difference = SUMMED(CELL(i, p)) - pivot[p];
                shift[p] += difference, squares[p] += difference * difference;
            }
        EACH_PART shift[p] *= 1.0f / WIDTH, variance += squares[p] * (1.0f / WIDTH) - shift[p] * shift[p];
        const V factor = 1.0f / sqrt(larger(variance, (V)0.0f) + 1e-5f);
        EACH_PART SWEEP(y, i, WIDTH / SHARES, SHARED_CELL(i, p), (SUMMED(SHARED_CELL(i, p)) - pivot[p] - shift[p]) * factor);
        if (part_index == 0) inverse[row] = factor;
    }
}

#define UNNORMALIZED (factor * (dy[SHARED_CELL(i, p)] - (mean[p] + y[SHARED_CELL(i, p)] * projection) * (1.0f / WIDTH)))

__kernel void NormalizeGrad(__global const V *y, __global const V *inverse, __global const V *dy, __global V *da,
                            __global V *db, const float scale) {
    EACH(item, COPIES * ROWS * SHARES) {
        const int row = (uint)item / SHARES, part_index = (uint)item % SHARES;
        V mean[PARTS], projection = 0.0f;
        EACH_PART mean[p] = 0.0f;
        _Pragma("unroll 8") for (int i = 0; i < WIDTH; i++)
            EACH_PART mean[p] += dy[CELL(i, p)], projection += dy[CELL(i, p)] * y[CELL(i, p)];
        const V factor = scale * inverse[row];
        EACH_PART {
            SWEEP(da, i, WIDTH / SHARES, SHARED_CELL(i, p), UNNORMALIZED);
            SWEEP(db, i, WIDTH / SHARES, SHARED_CELL(i, p), UNNORMALIZED);
        }
    }
}

// Merges a tile of x (size) into its work-group's moments: [count | (mean, sum of squared deviations) (size)].
__kernel void BatchMoments(__global const V *x, __global float *moments, const int size, const int copies,
                           const int tile, const int batch, const int groups) {
    const V mask = filled(tile, batch);
    const float previous_count = tile / groups * LANES * copies, tile_count = total(mask) * copies, fraction = tile_count / (previous_count + tile_count);
    EACH(i, size) {
        // Deviations from the first sample make a constant input's mean exact.
        const float pivot = *(__global const float *)(x + i);
        V sum = 0.0f, squares = 0.0f;
        for (int c = 0; c < copies; c++) sum += mask * (x[c * size + i] - pivot);
        const float mean = pivot + total(sum) * (1.0f / tile_count);
        for (int c = 0; c < copies; c++) squares += mask * (x[c * size + i] - mean) * (x[c * size + i] - mean);
        const float previous_mean = previous_count > 0.0f ? moments[1 + 2 * i] : mean, difference = mean - previous_mean;
        moments[1 + 2 * i] = previous_mean + fraction * difference;
        moments[2 + 2 * i] = (previous_count > 0.0f ? moments[2 + 2 * i] : 0.0f) + total(squares) + difference * difference * previous_count * fraction;
        if (i == 0) moments[0] = previous_count + tile_count;
    }
}

// Merges the batch of b samples into the running statistics with the weight b / min(seen, window), at most 1.
#define MOMENT(g, at) moments[(g) * (size_t)stride + (at)]
__kernel void BatchStatistics(__global const float *moments, __global float *mean, __global float *var,
                              __global float *seen, const float window, const int size, const int groups, const int stride) {
    ACROSS(i, size) {
        const float pivot = moments[1 + 2 * i];
        float count = 0.0f, sum = 0.0f, squares = 0.0f;
        DEEP_LOOP for (int g = 0; g < groups; g++) count += MOMENT(g, 0), sum += MOMENT(g, 0) * (MOMENT(g, 1 + 2 * i) - pivot);
        const float shift = sum / count;
        DEEP_LOOP for (int g = 0; g < groups; g++) {
            const float difference = MOMENT(g, 1 + 2 * i) - pivot - shift;
            squares += MOMENT(g, 2 + 2 * i) + MOMENT(g, 0) * difference * difference;
        }
        const float batch_mean = pivot + shift, batch_variance = squares / count;
        const float sample_count = min(seen[i] + count, window), w = min(count / sample_count, 1.0f), difference = batch_mean - mean[i];
        if (!isfinite(batch_variance + difference * difference)) continue;
        seen[i] = sample_count;
        var[i] = (1.0f - w) * (var[i] + w * difference * difference) + w * batch_variance;
        mean[i] = w < 1.0f ? mean[i] + w * difference : batch_mean;
    }
}

// y = gamma * h + beta with h = (x - mean) / deviation. With NOISY, h becomes
// sqrt(alpha) h + sqrt(1 - alpha) |noise| sign(h), where alpha = 1 - 0.01 draw.   x, noise, y (size)   draw (1)
#define INVERSE_DEVIATION(i) (1.0f / sqrt(var[i] + 1e-8f * mean[i] * mean[i] + 1e-12f))
#define DECLARE_NOISE_SCALES(c) const V signal_scale = NOISY ? sqrt(1.0f - 0.01f * draw[c]) : (V)1.0f, noise_scale = NOISY ? sqrt(0.01f * draw[c]) : (V)0.0f
#define NOISED(h, at) (NOISY ? signal_scale * (h) + noise_scale * fabs(noise[at]) * sign(h) : (h))

__kernel void BatchFeedForward(__global const V *x, __global const float *mean, __global const float *var,
                               __global const float *gamma, __global const float *beta, __global const V *noise,
                               __global const V *draw, __global V *y, const int size, const int copies) {
    for (int c = 0; c < copies; c++) {
        DECLARE_NOISE_SCALES(c);
        MAP(V, y, i, size, gamma[i] * NOISED((x[i] - mean[i]) * INVERSE_DEVIATION(i), i) + beta[i]);
        x += size, y += size, noise += size;
    }
}

// The statistics are constants here.
__kernel void CalcHiddenGradientBatch(__global const V *x, __global const float *mean, __global const float *var,
                                      __global const float *gamma, __global const V *noise, __global const V *draw,
                                      __global const V *dy, __global V *dx, __global float *dgamma,
                                      __global float *dbeta, const int size, const int copies) {
    for (int c = 0; c < copies; c++) {
        DECLARE_NOISE_SCALES(c);
        EACH(i, size) {
            const float inverse = INVERSE_DEVIATION(i);
            const V g = dy[c * size + i], h = (x[c * size + i] - mean[i]) * inverse;
            const float scale = PRIOR(dgamma, i), shift = PRIOR(dbeta, i), gamma_term = total(g * NOISED(h, c * size + i));
            GIVE(dx, c * size + i, g * signal_scale * (gamma[i] * inverse));
            if (NEEDED(dgamma)) dgamma[i] = scale + gamma_term;
            if (NEEDED(dbeta)) dbeta[i] = shift + total(g);
        }
    }
}

// A sample of the normal distribution: y = mean + e^(s / 2) noise.   x (2, size): means, then log-variances s
__kernel void VAE_FeedForward(__global const V *x, __global const V *noise, __global V *y, const int size) {
    EACH(i, size) y[i] = x[i] + exponent(0.5f * x[size + i]) * noise[i];
}

// The loss includes *kl times the mean over the batch and its `repeats` copies of the sum of (e^s + mean^2 - 1 - s) / 2.
__kernel void VAE_CalcHiddenGradient(__global const V *x, __global const V *noise, __global const float *kl,
                                     __global const V *dy, __global V *dx, const int size, const int repeats,
                                     const int tile, const int batch) {
    const V weight = filled(tile, batch) * (*kl / (batch * repeats));
    EACH(i, size) {
        const V deviation = exponent(0.5f * x[size + i]);
        GIVE(dx, i, dy[i] + weight * x[i]);
        GIVE(dx, size + i, 0.5f * (dy[i] * noise[i] * deviation + weight * (deviation * deviation - 1.0f)));
    }
}
