// Products of two tensors, and softmax.

// c[h,m,n] = sum_k a[h,m,k] b[h,k,n]. A_M is a's stride along m, and so on; A_SIZE is that between its copies.
// An item computes M_BLOCK by N_BLOCK values. Both gradients are this kernel with other strides.
#define ROW(i) (m * M_BLOCK + (i))
#define COLUMN(j) PLACE(n, j, N_BLOCK, N, 1)
#define HAS(i, j) (INSIDE(ROW(i), M, M_BLOCK) && INSIDE(COLUMN(j), N, N_BLOCK))
#define PRODUCT_AT(i, j) (copy * C_SIZE + h * C_H + ROW(i) * C_M + COLUMN(j) * C_N)
#define EACH_PRODUCT(i, j) UNROLL for (int i = 0; i < M_BLOCK; i++) UNROLL for (int j = 0; j < N_BLOCK; j++)
#define ALONG_K(to, from, stride) \
    UNROLL for (int s = 0; s < STEP; s += stride == 1 ? STEP : 1) TAKE(to + s, from + (k + s) * stride, stride == 1 ? STEP : 1)

__kernel void MatMult(__global const V *a, __global const V *b, __global V *c, __global const V *c_saved) {
    enum { STEP = A_K == 1 || B_K == 1 ? WIDE(K) : 1 };
    EACH(item, COPIES * H * CEIL(M, M_BLOCK) * CEIL(N, N_BLOCK)) {
        uint rest = item;
        COORDINATE(n, CEIL(N, N_BLOCK));
        COORDINATE(m, CEIL(M, M_BLOCK));
        COORDINATE(h, H);
        const uint copy = rest;
        __global const V *left = a + copy * A_SIZE + h * A_H + ROW(0) * A_M, *right = b + copy * B_SIZE + h * B_H + COLUMN(0) * B_N;
        V sum[M_BLOCK][N_BLOCK], rows[M_BLOCK][STEP], columns[N_BLOCK][STEP];
        EACH_PRODUCT(i, j) sum[i][j] = HAS(i, j) ? OPENING(c, PRODUCT_AT(i, j)) : 0.0f;
        LOOP((M_BLOCK + N_BLOCK) * STEP * LANES) for (int round = 0; round < K / STEP; round++) {
            const long k = STEP * (B_K == 1 ? TURN(round, n, K / STEP) : round);
            UNROLL for (int i = 0; i < M_BLOCK; i++) ALONG_K(rows[i], left + (HAS(i, 0) ? i * A_M : 0), A_K);
            UNROLL for (int j = 0; j < N_BLOCK; j++) ALONG_K(columns[j], right + (HAS(0, j) ? PLACE(0, j, N_BLOCK, N, 1) * B_N : 0), B_K);
            UNROLL for (int s = 0; s < STEP; s++) EACH_PRODUCT(i, j) sum[i][j] += rows[i][s] * columns[j][s];
        }
        EACH_PRODUCT(i, j) if (HAS(i, j)) sum[i][j] = CLOSED(c, PRODUCT_AT(i, j), sum[i][j]);
        EACH_PRODUCT(i, j) if (HAS(i, j)) c[PRODUCT_AT(i, j)] = sum[i][j];
    }
}

// The same for one sample on a CPU. A vector holds adjacent values of b and c along n, or with ALONG_SUM those of a
// and b along k. N_BLOCK counts vectors or columns accordingly.
#define COLUMN_WIDTH (ALONG_SUM ? 1 : PACK)
#define COLUMN_COUNT CEIL(N, COLUMN_WIDTH)
__kernel void MatMultOne(__global const float *a, __global const float *b, __global float *c, __global const float *c_saved) {
    EACH(item, COPIES * H * (M / M_BLOCK) * CEIL(COLUMN_COUNT, N_BLOCK)) {
        uint rest = item;
        COORDINATE(n, CEIL(COLUMN_COUNT, N_BLOCK));
        COORDINATE(m, M / M_BLOCK);
        COORDINATE(h, H);
        const int first = n * N_BLOCK * COLUMN_WIDTH, count = min(N_BLOCK * COLUMN_WIDTH, N - first);
        __global const float *left = a + rest * A_SIZE + h * A_H + ROW(0) * A_M, *right = b + rest * B_SIZE + h * B_H;
        P sum[M_BLOCK][N_BLOCK], columns[N_BLOCK];
        EACH_PRODUCT(i, j) sum[i][j] = 0.0f;
        LONG_LOOP for (int k = 0; k < K; k += PACK / COLUMN_WIDTH) {
            UNROLL for (int j = 0; j < N_BLOCK; j++) {
                const int column = min((int)n * N_BLOCK + j, COLUMN_COUNT - 1);
                columns[j] = ALONG_SUM ? load_row_vector(right + column * B_N, k, K)
                                       : JOIN(vload, PACK)(0, right + k * B_K + min(column * PACK, N - PACK));
            }
            EACH_PRODUCT(i, j) sum[i][j] += (ALONG_SUM ? load_row_vector(left + i * A_M, k, K) : left[i * A_M + k * A_K]) * columns[j];
        }
        float results[M_BLOCK][N_BLOCK * COLUMN_WIDTH + PACK];  // the last vector of a row overlaps the one before it
        UNROLL for (int i = 0; i < M_BLOCK; i++)
#if ALONG_SUM
            vstore4(reduce_vectors(sum[i][0], sum[i][1], sum[i][2], sum[i][3]), 0, results[i] + PACK);
#else
            UNROLL for (int j = 0; j < N_BLOCK; j++) JOIN(vstore, PACK)(sum[i][j], 0, results[i] + PACK + min(j * PACK, count - PACK));
#endif
        LONG_LOOP for (int i = 0; i < M_BLOCK; i++)
            DEEP_LOOP for (int j = 0; j < count; j++) {
                const int at = rest * C_SIZE + h * C_H + ROW(i) * C_M + (first + j) * C_N;
                GIVE(c, at, SLOPED(c, at, results[i][PACK + j]));
            }
    }
}

// Softmax along the middle of x, y (OUTER, LENGTH, INNER). log_sum (OUTER, INNER) is the logarithm of its denominator.
// With FOLLOWS the rows continue previous_sum chunks with previous_log_sum, whose terms are previous_fraction of the total.
#define INNER_VECTORS (INNER / ALONG)
#define SOFTMAX_AT(j) ((item / INNER_VECTORS * LENGTH + (j)) * INNER_VECTORS + item % INNER_VECTORS)
__kernel void SoftMax_FeedForward(__global const R *x, __global const R *previous_log_sum, __global R *y, __global R *log_sum,
                                  __global R *previous_fraction) {
    EACH(item, COPIES * OUTER * INNER_VECTORS) {
        R maximum = FOLLOWS ? previous_log_sum[item] : x[SOFTMAX_AT(0)];
        DEEP_LOOP for (int j = 0; j < LENGTH; j++) maximum = larger(maximum, x[SOFTMAX_AT(j)]);
        const R previous_sum = FOLLOWS ? bounded_exp(previous_log_sum[item] - maximum) : (R)0.0f;
        R sum = previous_sum;
        DEEP_LOOP for (int j = 0; j < LENGTH; j++) sum += bounded_exp(x[SOFTMAX_AT(j)] - maximum);
        const R inverse = 1.0f / sum;
        SWEEP(y, j, LENGTH, SOFTMAX_AT(j), bounded_exp(x[SOFTMAX_AT(j)] - maximum) * inverse);
        GIVE(log_sum, item, maximum + log(sum));
        GIVE(previous_fraction, item, previous_sum * inverse);
    }
}

__kernel void SoftMax_HiddenGradient(__global const R *y, __global const R *dy, __global R *dx) {
    EACH(item, COPIES * OUTER * INNER_VECTORS) {
        R mean = 0.0f;
        DEEP_LOOP for (int j = 0; j < LENGTH; j++) mean += y[SOFTMAX_AT(j)] * dy[SOFTMAX_AT(j)];
        SWEEP(dx, j, LENGTH, SOFTMAX_AT(j), y[SOFTMAX_AT(j)] * (dy[SOFTMAX_AT(j)] - mean));
    }
}
