// Max pooling, and denormalisation.

// y[u] = the largest of the WINDOW values of x from u STEP on, clipped to the end of x. Tied values split the gradient:
// each receives tie_weight[u] of it.   x (LENGTH)   y, tie_weight (COUNT)
__kernel void FeedForwardProof(__global const V *x, __global V *y, __global V *tie_weight) {
    EACH(i, COPIES * COUNT) {
        const int start = i % COUNT * STEP;
        const int size = (COUNT - 1) * STEP + WINDOW <= LENGTH ? WINDOW : min(WINDOW, LENGTH - start);
        __global const V *from = x + i / COUNT * LENGTH + start;
        V maximum = from[0], ties = 0.0f;
        for (int j = 1; j < size; j++) maximum = maximum < from[j] || from[j] != from[j] ? from[j] : maximum;
        for (int j = 0; j < size; j++) ties += from[j] == maximum ? (V)1.0f : (V)0.0f;
        y[i] = maximum;
        GIVE(tie_weight, i, 1.0f / ties);
    }
}

// An item processes the STEP inputs from one window's start to the next one's.
__kernel void CalcInputGradientProof(__global const V *x, __global const V *y, __global const V *tie_weight,
                                     __global const V *dy, __global V *dx) {
    EACH(item, COPIES * CEIL(LENGTH, STEP)) {
        const int last = item % CEIL(LENGTH, STEP), copy = item / CEIL(LENGTH, STEP);
        for (int j = 0; j < STEP && (LENGTH % STEP == 0 || last * STEP + j < LENGTH); j++) {
            const int at = copy * LENGTH + last * STEP + j;
            V sum = 0.0f;
            for (int back = 0; back * STEP + j < WINDOW && back <= last; back++) {
                const int u = copy * COUNT + last - back;
                if (last - back < COUNT) sum += x[at] == y[u] ? dy[u] * tie_weight[u] : (V)0.0f;
            }
            GIVE(dx, at, sum);
        }
    }
}

// Inverts BatchFeedForward: y = deviation * (x - beta) / max(gamma, 0.001) + mean.
// x, y (size)   the others (period), indexed by i modulo period
#define GAIN(k) (sqrt(var[k] + 1e-8f * mean[k] * mean[k] + 1e-12f) / max(gamma[k], 0.001f))
__kernel void RevInFeedForward(__global const V *x, __global const float *mean, __global const float *var,
                               __global const float *gamma, __global const float *beta, __global V *y, const int size,
                               const int period, const int copies) {
    EACH(i, copies * size) {
        const int k = i % size % period;
        y[i] = GAIN(k) * (x[i] - beta[k]) + mean[k];
    }
}

__kernel void RevInHiddenGraddient(__global const V *x, __global const float *mean, __global const float *var,
                                   __global const float *gamma, __global const float *beta, __global const V *dy,
                                   __global V *dx, __global float *dgamma, __global float *dbeta, const int size,
                                   const int period, const int copies) {
    EACH(k, min(size, period)) {
        V sum = 0.0f, moment = 0.0f;
        for (int c = 0; c < copies; c++)
            for (int i = c * size + k; i < (c + 1) * size; i += period) {
                const V g = GAIN(k) * dy[i];
                GIVE(dx, i, g);
                sum += g;
                moment += g * (x[i] - beta[k]);
            }
        if (NEEDED(dgamma) && gamma[k] > 0.001f) dgamma[k] -= total(moment) / gamma[k];
        if (NEEDED(dbeta)) dbeta[k] -= total(sum);
    }
}
