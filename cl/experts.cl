// The gates of a sparse mixture of experts.

// y = the softmax over each token's TOP largest logits, and 0 for the others; the lower index wins a tie.
// A logit is x[0,n], plus with NOISY noise[n] softplus(x[1,n]).   x (ROWS, 2, EXPERTS)   noise, y (ROWS, EXPERTS)
__kernel void TopKgates(__global const V *x, __global const V *noise, __global V *y) {
    EACH(row, COPIES * ROWS) {
        V logit[EXPERTS], gate[EXPERTS], maximum = 0.0f, sum = 0.0f;
        DEEP_LOOP for (int n = 0; n < EXPERTS; n++) {
            logit[n] = x[2 * row * EXPERTS + n];
            if (NOISY) logit[n] += noise[row * EXPERTS + n] * softplus(x[(2 * row + 1) * EXPERTS + n]);
            gate[n] = 0.0f * logit[n];
        }
        for (int rank = 0; rank < TOP; rank++) {
            V largest = -INFINITY, selected = 0.0f;
            DEEP_LOOP for (int n = 0; n < EXPERTS; n++) {
                selected = logit[n] > largest ? (V)(float)n : selected;
                largest = larger(largest, logit[n]);
            }
            if (rank == 0) maximum = largest;
            const V weight = bounded_exp(largest - maximum);
            sum += weight;
            DEEP_LOOP for (int n = 0; n < EXPERTS; n++) {
                gate[n] = selected == (float)n ? weight : gate[n];
                logit[n] = selected == (float)n ? (V)-INFINITY : logit[n];
            }
        }
        const V inverse = 1.0f / sum;
        DEEP_LOOP for (int n = 0; n < EXPERTS; n++) y[row * EXPERTS + n] = gate[n] * inverse;
    }
}

__kernel void TopKgatesGrad(__global const V *x, __global const V *noise, __global const V *y, __global const V *dy,
                            __global V *dx) {
    EACH(i, COPIES * ROWS * EXPERTS) {
        const int first = i - i % EXPERTS, scale = i + first + EXPERTS;
        V mean = 0.0f;
        for (int n = first; n < first + EXPERTS; n++) mean += y[n] * dy[n];
        const V logit = y[i] * (dy[i] - mean);
        GIVE(dx, i + first, logit);
        GIVE(dx, scale, NOISY ? logit * noise[i] * sigmoid(x[scale]) : (V)0.0f);
    }
}

// y[n] = gate[n] (x[n], 1): one linear map of it gives the gated sum of the experts' affine maps.
// x (WINDOWS, WIDTH)   gate (WINDOWS)   y (WINDOWS, WIDTH + 1)
#define WINDOW_OF(i) ((uint)(i) / (WIDTH + 1))
__kernel void MaskWindows(__global const V *x, __global const V *gate, __global V *y) {
    MAP(V, y, i, COPIES * WINDOWS * (WIDTH + 1), gate[WINDOW_OF(i)] * ((uint)i % (WIDTH + 1) < WIDTH ? x[i - WINDOW_OF(i)] : (V)1.0f));
}

__kernel void MaskWindowsGrad(__global const V *x, __global const V *gate, __global const V *dy, __global V *dx,
                              __global V *dgate) {
    EACH(n, COPIES * WINDOWS) {
        V sum = dy[n * (WIDTH + 1) + WIDTH];
        DEEP_LOOP for (int d = 0; d < WIDTH; d++) sum += dy[n * (WIDTH + 1) + TURN(d, n, WIDTH)] * x[n * WIDTH + TURN(d, n, WIDTH)];
        GIVE(dgate, n, sum);
    }
    MAP(V, dx, i, COPIES * WINDOWS * WIDTH, dy[i + (uint)i / WIDTH] * gate[(uint)i / WIDTH]);
}
