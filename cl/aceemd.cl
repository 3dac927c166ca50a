// ACEEMD: removes the highest-frequency mode from a series. Every series has its own knots and its own number of passes, so
// an item processes one channel of one sample, in scalars and in private rows of `scratch`.

enum { UPPER_KNOT = 1, LOWER_KNOT = 2, BOTH_KNOTS = 3 };

// Marks as knots both ends, the maxima (upper envelope) and the minima (lower envelope). Returns the two knot counts.
static int2 mark_extrema(__global const float *s, __global int *marks, const int n) {
    int2 count = 2;
    marks[0] = marks[n - 1] = BOTH_KNOTS;
    for (int i = 1; i < n - 1; i++) {
        const int peak = (s[i] > s[i - 1]) & (s[i] > s[i + 1]), trough = (s[i] < s[i - 1]) & (s[i] < s[i + 1]);
        marks[i] = peak * UPPER_KNOT + trough * LOWER_KNOT;
        count += (int2)(peak, trough);
    }
    return count;
}

// Marks the midpoint of two adjacent knots as a knot of both envelopes.
static void mark_midpoints(__global int *marks, const int n) {
    for (int i = 1, previous = 0; i < n; i++)
        if (marks[i]) {
            marks[(previous + i) / 2] = BOTH_KNOTS;
            previous = i;
        }
}

// mean += half the cubic spline through s at the knots of one kind: not-a-knot, or natural through three points.
// It is exact at the knots, as rounding there would create false extrema.   rows (3, n) is scratch.
static void add_envelope(__global const float *s, __global const int *marks, const int kind, __global float *mean,
                         __global float *rows, const int n) {
    __global int *knot = (__global int *)rows;
    __global float *upper = rows + n, *curvature = rows + 2 * n;
    int last = 0;
    for (int i = 0; i < n; i++) {
        knot[last] = i;
        last += i < n - 1 && marks[i] & kind;
    }

    // The tridiagonal system for a sixth of the second derivatives, with the two end conditions substituted.
    float left = knot[1], slope = (s[knot[1]] - s[0]) / left, upper_ratio = 0.0f, right_side = 0.0f;
    for (int k = 1; k < last; k++) {
        const float right = knot[k + 1] - knot[k], next = (s[knot[k + 1]] - s[knot[k]]) / right;
        float a = left, b = 2.0f * (left + right), c = right;
        if (last > 2 && k == 1) b += left + left * left / right, c -= left * left / right;
        if (last > 2 && k == last - 1) b += right + right * right / left, a -= right * right / left;
        const float inverse = 1.0f / (b - a * upper_ratio);
        upper[k] = upper_ratio = c * inverse;
        curvature[k] = right_side = (next - slope - a * right_side) * inverse;
        left = right, slope = next;
    }
    for (int k = last - 2; k > 0; k--) curvature[k] = right_side = curvature[k] - upper[k] * right_side;
    curvature[0] = curvature[last] = 0.0f;
    if (last > 2) {
        curvature[0] = curvature[1] + (curvature[1] - curvature[2]) * knot[1] / (knot[2] - knot[1]);
        curvature[last] = curvature[last - 1] + (curvature[last - 1] - curvature[last - 2]) * left / (knot[last - 1] - knot[last - 2]);
    }

    for (int i = 0, k = 0; i < n - 1; i++, k += (marks[i] & kind) != 0) {
        const float width = knot[k + 1] - knot[k], t = i - knot[k], start = s[knot[k]];
        const float curve = (t - width) * (curvature[k] * (2.0f * width - t) + curvature[k + 1] * (width + t));
        mean[i] += 0.5f * (start + t / width * (s[knot[k + 1]] - start + curve));
    }
    mean[n - 1] += 0.5f * s[n - 1];
}

static void compute_mean_envelope(__global const float *s, __global const int *marks, __global float *mean, __global float *rows,
                          const int n) {
    for (int i = 0; i < n; i++) mean[i] = 0.0f;
    for (int kind = UPPER_KNOT; kind <= LOWER_KNOT; kind++) add_envelope(s, marks, kind, mean, rows, n);
}

// The mean envelope is repeatedly subtracted from two copies of a series: p with knots at its extrema, and q with the
// midpoints too. y is the mean of the two subtracted totals, or x if that has no maximum or no minimum.
// x, y (LENGTH, CHANNELS), newest row first   scratch (CHANNELS, 7, LENGTH)
#define SERIES(i) (((item / (CHANNELS * LANES) * LENGTH + LENGTH - 1 - (i)) * CHANNELS * LANES) + item % (CHANNELS * LANES))
__kernel void ACEEMD(__global const float *x, __global float *y, __global float *scratch) {
    EACH(item, COPIES * CHANNELS * LANES) {
        __global float *p = scratch + item * 7 * LENGTH, *q = p + LENGTH, *mean = q + LENGTH, *rows = mean + 2 * LENGTH;
        __global int *marks = (__global int *)(mean + LENGTH);
        for (int i = 0; i < LENGTH; i++) p[i] = q[i] = x[SERIES(i)];
        int2 knots = mark_extrema(p, marks, LENGTH);
        int passes = 0, stable_passes = 0;
        for (float previous_ratio = 0.0f; passes < 100 && min(knots.x, knots.y) >= 3;) {
            if (passes++) mark_extrema(q, marks, LENGTH);
            mark_midpoints(marks, LENGTH);
            compute_mean_envelope(q, marks, mean, rows, LENGTH);
            for (int i = 0; i < LENGTH; i++) q[i] -= mean[i];

            mark_extrema(p, marks, LENGTH);
            compute_mean_envelope(p, marks, mean, rows, LENGTH);
            float low = p[0], high = p[0], energy = 0.0f, removed = 0.0f, ratio = 0.0f, previous = 0.0f;
            int crossings = 0;
            for (int i = 0; i < LENGTH; i++) {
                const float old = p[i], residual = p[i] = old - mean[i];
                low = min(low, old), high = max(high, old);
                energy += old * old, removed += mean[i] * mean[i], ratio += fabs(mean[i] / x[SERIES(i)]) * (1.0f / LENGTH);
                crossings += residual * previous < 0.0f;
                previous = residual;
            }
            knots = mark_extrema(p, marks, LENGTH);
            stable_passes = fabs(ratio - previous_ratio) < 1e-6f ? stable_passes + 1 : 0;
            previous_ratio = ratio;
            if (abs(crossings - knots.x - knots.y) < 2 || removed < 0.001f * (high - low) || removed < 0.2f * energy || stable_passes == 9) break;
        }
        for (int i = 0; i < LENGTH; i++) y[SERIES(i)] = passes ? x[SERIES(i)] - 0.5f * (p[i] + q[i]) : x[SERIES(i)];
    }
}
