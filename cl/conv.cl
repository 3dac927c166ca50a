// The affine map behind every dense layer and convolution, real (PARTS 1) or complex (PARTS 2, parts interleaved):
//
//   y[v,r,o] = activate(sum_i w[v,o,i] x[v,r,i] + w[v,o,IN])
//   x (VARIABLES, ROWS, IN, PARTS)   y (VARIABLES, ROWS, OUT, PARTS)
//
// On the device w is (VARIABLES, panels, IN + 1, PANEL): panels of adjacent outputs, padded with zeros.
// An item computes a block of ROW_BLOCK rows by COLUMN_BLOCK floats, which stays in registers.

#define INPUTS (IN * PARTS)
#define COLUMNS (OUT * PARTS)
#define ALL_ROWS (COPIES * VARIABLES * ROWS)
#define VARIABLE(row) (VARIABLES == 1 ? 0 : (row) / ROWS % VARIABLES)
#define PANEL_OF(o) (PANEL >= COLUMNS ? 0 : (uint)(o) / PANEL)
#define WEIGHT(v, i, o) ((((v) * CEIL(COLUMNS, PANEL) + PANEL_OF(o)) * (IN + 1) + (i) - PANEL_OF(o)) * PANEL + (o))

// The floats that a worker moves at once in a row of `size`, and the c-th of the `block` that it covers.
#define UNIT(size) (WIDE(size) > PARTS ? WIDE(size) : PARTS)
#define OUTPUT(column_item, c, block) PLACE(column_item, c, block, COLUMNS, UNIT(COLUMNS))
#define INPUT(column_item, c) PLACE(column_item, c, COLUMN_BLOCK, INPUTS, UNIT(INPUTS))
// A GPU serves eight workers at a time. If they cover several blocks of rows, those must not share a cache bank.
#define ROTATES(items_per_row, size) (WORKERS > 1 && (items_per_row) < 8 && ROW_BLOCK * (size) * LANES % 16 == 0)
#define ADJACENT_ITEMS(items_per_row) (WORKERS > 1 && (items_per_row) % 8 == 0 ? 8 : (items_per_row))

// sum += value * (the weight that connects part `part` of an input to output float c). The imaginary part multiplies i * w.
#define ADD_PRODUCT(sum, value, weights, part, c) \
    sum = !(part) ? sum + (value) * (weights)[c] : (c) & 1 ? sum + (value) * (weights)[(c) ^ 1] : sum - (value) * (weights)[(c) ^ 1]

// Divides each interleaved complex value by i.
static inline P divide_by_i(const P values) {
    P result;
    result.even = values.odd, result.odd = -values.even;
    return result;
}

// `pre` is y before its activation.
__kernel void FeedForwardConv(__global const V *x, __global const float *w, __global V *y, __global V *pre) {
    enum { STEP = UNIT(INPUTS), RUN = UNIT(COLUMNS), ITEMS_PER_ROW = CEIL(COLUMNS, COLUMN_BLOCK) };
    EACH(item, ALL_ROWS / ROW_BLOCK * ITEMS_PER_ROW) {
        const int block = (uint)item / ITEMS_PER_ROW, row = block * ROW_BLOCK, column_item = (uint)item % ITEMS_PER_ROW;
        __global const float *panel = w + WEIGHT(VARIABLE(row), 0, OUTPUT(column_item, 0, COLUMN_BLOCK));
        __global const V *from = x + row * INPUTS;
        V sum[ROW_BLOCK][COLUMN_BLOCK], values[ROW_BLOCK][STEP];
        float weights[COLUMN_BLOCK];
        UNROLL for (int c = 0; c < COLUMN_BLOCK; c += RUN) TAKE(weights + c, panel + IN * PANEL + OUTPUT(0, c, COLUMN_BLOCK), RUN);
        UNROLL for (int r = 0; r < ROW_BLOCK; r++)
            UNROLL for (int c = 0; c < COLUMN_BLOCK; c++) sum[r][c] = weights[c];
        LOOP(ROW_BLOCK * STEP * LANES + COLUMN_BLOCK * STEP / PARTS) for (int round = 0; round < INPUTS / STEP; round++) {
            const long i = ROTATES(ITEMS_PER_ROW, INPUTS) ? TURN(round, block % 8, INPUTS / STEP) : round;
            UNROLL for (int r = 0; r < ROW_BLOCK; r++) TAKE(values[r], from + i * STEP + r * INPUTS, STEP);
            UNROLL for (int k = 0; k < STEP; k += PARTS) {
                UNROLL for (int c = 0; c < COLUMN_BLOCK; c += RUN)
                    TAKE(weights + c, panel + i * (STEP / PARTS * PANEL) + k / PARTS * PANEL + OUTPUT(0, c, COLUMN_BLOCK), RUN);
                UNROLL for (int part = 0; part < PARTS; part++)
                    UNROLL for (int c = 0; c < COLUMN_BLOCK; c++)
                        UNROLL for (int r = 0; r < ROW_BLOCK; r++) ADD_PRODUCT(sum[r][c], values[r][k + part], weights, part, c);
            }
        }
        UNROLL for (int r = 0; r < ROW_BLOCK; r++)
            UNROLL for (int c = 0; c < COLUMN_BLOCK; c += RUN)
                if (INSIDE(OUTPUT(column_item, c, COLUMN_BLOCK), COLUMNS, COLUMN_BLOCK)) {
                    const int at = (row + r) * COLUMNS + OUTPUT(column_item, c, COLUMN_BLOCK);
                    if (NEEDED(pre)) PUT(pre + at, sum[r] + c, RUN);
                    UNROLL for (int n = c; n < c + RUN; n++) sum[r][n] = activate(sum[r][n], ACTIVATION);
                    PUT(y + at, sum[r] + c, RUN);
                }
    }
}

// The same for one sample on a CPU, where a vector holds a panel of outputs; COLUMN_BLOCK counts panels.
__kernel void FeedForwardConvOne(__global const float *x, __global const P *w, __global float *y, __global float *pre) {
    EACH(item, ALL_ROWS / ROW_BLOCK * (CEIL(COLUMNS, PACK) / COLUMN_BLOCK)) {
        const int row = item % (ALL_ROWS / ROW_BLOCK) * ROW_BLOCK, o = item / (ALL_ROWS / ROW_BLOCK) * COLUMN_BLOCK * PACK;
        __global const P *panel = w + WEIGHT(VARIABLE(row), 0, o) / PACK;
        __global const float *from = x + row * INPUTS;
        P sum[ROW_BLOCK][COLUMN_BLOCK];
        UNROLL for (int r = 0; r < ROW_BLOCK; r++)
            UNROLL for (int c = 0; c < COLUMN_BLOCK; c++) sum[r][c] = panel[c * (IN + 1) + IN];
        LONG_LOOP for (int i = 0; i < IN; i++, panel++, from += PARTS)
            UNROLL for (int part = 0; part < PARTS; part++)
                UNROLL for (int c = 0; c < COLUMN_BLOCK; c++) {
                    const P loaded = panel[c * (IN + 1)];
                    P weights = loaded;
                    if (part) weights.even = -loaded.odd, weights.odd = loaded.even;
                    UNROLL for (int r = 0; r < ROW_BLOCK; r++) sum[r][c] += from[r * INPUTS + part] * weights;
                }
        UNROLL for (int r = 0; r < ROW_BLOCK; r++)
            UNROLL for (int c = 0; c < COLUMN_BLOCK; c++) {
                const int at = (row + r) * COLUMNS + o + c * PACK;
                const P linear = sum[r][c], activated = activate(linear, ACTIVATION);
                if (INSIDE(o + (c + 1) * PACK - 1, COLUMNS, PACK)) {
                    if (NEEDED(pre)) JOIN(vstore, PACK)(linear, 0, pre + at);
                    JOIN(vstore, PACK)(activated, 0, y + at);
                } else
                    UNROLL for (int n = 0; n < COLUMNS % PACK; n++) {
                        GIVE(pre, at + n, ((const float *)&linear)[n]);
                        y[at + n] = ((const float *)&activated)[n];
                    }
            }
    }
}

// dx = dy times the (conjugate) transpose of w. An item takes ROW_BLOCK rows by COLUMN_BLOCK floats of dx. Each
// input's weights are in another cache line, so only a few of a GPU's adjacent workers differ in inputs.
#define HAS_INPUT(k) INSIDE(INPUT(column_item, k), INPUTS, COLUMN_BLOCK)
#define EACH_SUM(r, k, step) UNROLL for (int r = 0; r < ROW_BLOCK; r++) UNROLL for (int k = 0; k < COLUMN_BLOCK; k += step)

__kernel void CalcHiddenGradientConv(__global const float *w, __global const V *dy, __global V *dx, __global const V *dx_saved) {
    enum { STEP = UNIT(COLUMNS), RUN = UNIT(INPUTS), ITEMS_PER_ROW = CEIL(INPUTS, COLUMN_BLOCK) };
    EACH(item, ALL_ROWS / ROW_BLOCK * ITEMS_PER_ROW) {
        uint rest = item;
        COORDINATE(adjacent, ADJACENT_ITEMS(ITEMS_PER_ROW));
        COORDINATE(block, ALL_ROWS / ROW_BLOCK);
        const int row = block * ROW_BLOCK, column_item = rest * ADJACENT_ITEMS(ITEMS_PER_ROW) + adjacent;
        V sum[ROW_BLOCK][COLUMN_BLOCK], gradients[ROW_BLOCK][STEP];
        EACH_SUM(r, k, 1) sum[r][k] = HAS_INPUT(k) ? OPENING(dx, (row + r) * INPUTS + INPUT(column_item, k)) : 0.0f;
        PRAGMA(unroll (WORKERS == 1 ? PACK / 8 : ROUNDS_OF(4 * ROW_BLOCK * LANES + 4 * COLUMN_BLOCK / PARTS)))
        for (int round = 0; round < CEIL(COLUMNS, 4); round++) {
            const int o = 4 * (COLUMNS % 4 == 0 && ROTATES(ITEMS_PER_ROW, COLUMNS) ? TURN(round, block % 8, CEIL(COLUMNS, 4)) : round);
            float weights[COLUMN_BLOCK / PARTS][4];
            UNROLL for (int k = 0; k < COLUMN_BLOCK; k += PARTS)
                TAKE(weights[k / PARTS], w + WEIGHT(VARIABLE(row), INPUT(column_item, HAS_INPUT(k) ? k : 0) / PARTS, o), 4);
            UNROLL for (int c = 0; c < 4; c++)
                if (INSIDE(o + c, COLUMNS, 4)) {
                    if (c % STEP == 0) UNROLL for (int r = 0; r < ROW_BLOCK; r++) TAKE(gradients[r], dy + (row + r) * COLUMNS + o + c, STEP);
                    EACH_SUM(r, k, 1) ADD_PRODUCT(sum[r][k], gradients[r][c % STEP], weights[k / PARTS], k % PARTS, c);
                }
        }
        EACH_SUM(r, k, 1) if (HAS_INPUT(k)) sum[r][k] = CLOSED(dx, (row + r) * INPUTS + INPUT(column_item, k), sum[r][k]);
        EACH_SUM(r, k, RUN) if (HAS_INPUT(k)) PUT(dx + (row + r) * INPUTS + INPUT(column_item, k), sum[r] + k, RUN);
    }
}

// The same for one sample on a CPU: dot products of a row of dy with the panel rows of COLUMN_BLOCK floats of dx.
__kernel void CalcHiddenGradientConvOne(__global const P *w, __global const float *dy, __global float *dx,
                                        __global const float *dx_saved) {
    EACH(item, ALL_ROWS / ROW_BLOCK * CEIL(INPUTS, COLUMN_BLOCK)) {
        const int row = item % (ALL_ROWS / ROW_BLOCK) * ROW_BLOCK, column_item = item / (ALL_ROWS / ROW_BLOCK);
        __global const P *panel = w + WEIGHT(VARIABLE(row), column_item * COLUMN_BLOCK / PARTS, 0) / PACK;
        P sum[ROW_BLOCK][COLUMN_BLOCK];
        EACH_SUM(r, k, 1) sum[r][k] = 0.0f;
        LONG_LOOP for (int o = 0; o < COLUMNS; o += PACK, panel += IN + 1)
            UNROLL for (int r = 0; r < ROW_BLOCK; r++) {
                const P gradients = load_row_vector(dy + (row + r) * COLUMNS, o, COLUMNS);
                UNROLL for (int k = 0; k < COLUMN_BLOCK; k++)
                    sum[r][k] += (k % PARTS ? divide_by_i(gradients) : gradients) * panel[HAS_INPUT(k) ? k / PARTS : 0];
            }
        EACH_SUM(r, k, 4) {
            const float4 sums = reduce_vectors(sum[r][k], sum[r][k + 1], sum[r][k + 2], sum[r][k + 3]);
            const int at = (row + r) * INPUTS + INPUT(column_item, k);
            UNROLL for (int n = 0; n < 4; n++)
                if (HAS_INPUT(k + n)) GIVE(dx, at + n, SLOPED(dx, at + n, ((const float *)&sums)[n]));
        }
    }
}

// A weight's gradient is summed over rows and lanes. Wide lanes are added up last, four weights at a time.
#if LANES <= 4
typedef float Sum;
static inline Sum add_lanes(Sum sum, const V a, const V b) {
    UNROLL for (int lane = 0; lane < LANES; lane++) sum += ((const float *)&a)[lane] * ((const float *)&b)[lane];
    return sum;
}
#define reduce_lanes (float4)
#else
typedef V Sum;
static inline Sum add_lanes(const Sum sum, const V a, const V b) { return sum + a * b; }
#define reduce_lanes reduce_vectors
#endif

#define ROW_OF(v, n) (VARIABLES == 1 ? (n) : ((n) / ROWS * VARIABLES + (v)) * ROWS + (n) % ROWS)
#define HAS_OUTPUT(c) INSIDE(OUTPUT(column_item, c, 4), COLUMNS, 4)
#define HAS_ROW(i) ((i) == IN_BLOCK ? has_bias : has_inputs && INSIDE(first + (i), IN, IN_BLOCK))
#define DW(i, c) to[((i) == IN_BLOCK ? IN : first + (i)) * PANEL + OUTPUT(0, c, 4)]
#define BIAS_ITEMS (BIAS && WORKERS == 1)

// dw += the sum of dy times the conjugate of x. An item takes IN_BLOCK inputs by four floats of outputs. A CPU has one
// more item for those outputs' biases; on a GPU the first item takes them, because an extra item would make its warp diverge.
__kernel void CalcWeightsGradientConv(__global const V *x, __global const V *dy, __global float *dw, const int fresh,
                                      const int tile, const int groups) {
    enum { RUN = UNIT(COLUMNS), STEP = IN % IN_BLOCK == 0 && IN_BLOCK * PARTS % UNIT(INPUTS) == 0 ? UNIT(INPUTS) : PARTS };
    EACH(item, VARIABLES * (CEIL(IN, IN_BLOCK) + BIAS_ITEMS) * CEIL(COLUMNS, 4)) {
        uint rest = item;
        COORDINATE(adjacent, ADJACENT_ITEMS(CEIL(COLUMNS, 4)));
        COORDINATE(v, VARIABLES);
        COORDINATE(block, CEIL(IN, IN_BLOCK) + BIAS_ITEMS);
        const int first = block * IN_BLOCK, column_item = rest * ADJACENT_ITEMS(CEIL(COLUMNS, 4)) + adjacent;
        const bool has_bias = BIAS && (BIAS_ITEMS ? first >= IN : first == 0), has_inputs = !BIAS_ITEMS || first < IN;
        Sum sum[IN_BLOCK + 1][4];
        V gradients[4], values[IN_BLOCK * PARTS];
        UNROLL for (int i = 0; i <= IN_BLOCK; i++)
            UNROLL for (int c = 0; c < 4; c++) sum[i][c] = 0.0f;
        if (!has_inputs) LONG_LOOP for (int n = 0; n < COPIES * ROWS; n++)
            UNROLL for (int c = 0; c < 4; c++)
                sum[IN_BLOCK][c] = add_lanes(sum[IN_BLOCK][c], dy[ROW_OF(v, n) * COLUMNS + OUTPUT(column_item, HAS_OUTPUT(c) ? c : 0, 4)], (V)1.0f);
        else LOOP((4 + IN_BLOCK * PARTS) * LANES) for (int n = 0; n < COPIES * ROWS; n++) {
            const int row = ROW_OF(v, n);
            UNROLL for (int c = 0; c < 4; c += RUN) TAKE(gradients + c, dy + row * COLUMNS + OUTPUT(column_item, HAS_OUTPUT(c) ? c : 0, 4), RUN);
            UNROLL for (int k = 0; k < IN_BLOCK * PARTS; k += STEP)
                TAKE(values + k, x + row * INPUTS + first * PARTS + (INSIDE(first + k / PARTS, IN, IN_BLOCK) ? k : 0), STEP);
            UNROLL for (int part = 0; part < PARTS; part++)
                UNROLL for (int c = 0; c < 4; c++)
                    UNROLL for (int i = 0; i < IN_BLOCK; i++) {
                        const V value = values[i * PARTS + part];
                        sum[i][c] = add_lanes(sum[i][c], part && c & 1 ? -value : value, gradients[c ^ part]);
                    }
            if (BIAS && !BIAS_ITEMS) UNROLL for (int c = 0; c < 4; c++) sum[IN_BLOCK][c] = add_lanes(sum[IN_BLOCK][c], gradients[c], (V)1.0f);
        }
        __global float *to = dw + WEIGHT(v, 0, OUTPUT(column_item, 0, 4));
        float4 reduced[IN_BLOCK + 1];
        UNROLL for (int i = 0; i <= IN_BLOCK; i++)
            if (HAS_ROW(i)) {
                reduced[i] = reduce_lanes(sum[i][0], sum[i][1], sum[i][2], sum[i][3]);
                if (!fresh || tile >= groups) reduced[i] += (float4)(DW(i, 0), DW(i, 1), DW(i, 2), DW(i, 3));
                reduced[i] = (int4)(HAS_OUTPUT(0), HAS_OUTPUT(1), HAS_OUTPUT(2), HAS_OUTPUT(3)) != 0 ? reduced[i] : 0.0f;
            }
        UNROLL for (int i = 0; i <= IN_BLOCK; i++)
            if (HAS_ROW(i)) UNROLL for (int c = 0; c < 4; c += RUN) PUT(&DW(i, c), (float *)(reduced + i) + c, RUN);
    }
}

// target[lane] = that lane of the PACK values of `row` from `first` on, padded with zeros after `size`.
#if WORKERS == 1 && LANES == 1
static inline void transpose_lanes(P *target, __global const V *row, const int first, const int size) {
    *target = load_row_vector(row, first, size);
}
#elif LANES == 8
static inline __attribute__((always_inline)) void transpose_lanes(P *target, __global const V *row, const int first, const int size) {
    V values[8], halves[8], pairs[8];
    UNROLL for (int n = 0; n < 8; n++) values[n] = INSIDE(first + n, size, 8) ? row[first + n] : 0.0f;
    UNROLL for (int n = 0; n < 4; n++)
        halves[n] = (V)(values[n].lo, values[n + 4].lo), halves[n + 4] = (V)(values[n].hi, values[n + 4].hi);
    UNROLL for (int n = 0; n < 8; n += 2) {
        const V a = halves[n], b = halves[n + 1];
        pairs[n] = (V)(a.s0, b.s0, a.s1, b.s1, a.s4, b.s4, a.s5, b.s5);
        pairs[n + 1] = (V)(a.s2, b.s2, a.s3, b.s3, a.s6, b.s6, a.s7, b.s7);
    }
    UNROLL for (int n = 0; n < 4; n++) {
        const V a = pairs[n / 2 * 4 + n % 2], b = pairs[n / 2 * 4 + n % 2 + 2];
        target[2 * n] = (V)(a.s01, b.s01, a.s45, b.s45), target[2 * n + 1] = (V)(a.s23, b.s23, a.s67, b.s67);
    }
}
#endif

// CalcWeightsGradientConv for a CPU with 1 or 8 lanes. dy is transposed, CHUNK_ROWS rows at a time, so that a vector
// holds a panel of outputs and no sum crosses lanes. An item takes COLUMN_BLOCK panels, IN_BLOCK inputs at a time.
#define CHUNK_ROWS (128 / LANES)
#define EACH_WEIGHT(i, c) UNROLL for (int i = 0; i < IN_BLOCK; i++) UNROLL for (int c = 0; c < COLUMN_BLOCK; c++)
__kernel void CalcWeightsGradientConvPanels(__global const float *x, __global const V *dy, __global P *dw, const int rows,
                                            const int copies, const int fresh, const int tile, const int groups) {
    enum { BLOCKS = CEIL(COLUMNS, PACK) / COLUMN_BLOCK, TERMS = PARTS * LANES };
    const int run_length = VARIABLES == 1 ? copies * rows : rows;
    P gradients[COLUMN_BLOCK][CHUNK_ROWS * TERMS + 2];  // the padding avoids cache set conflicts
    EACH(item, VARIABLES * BLOCKS) {
        const int v = item / BLOCKS, o = item % BLOCKS * COLUMN_BLOCK * PACK;
        __global P *to = dw + WEIGHT(v, 0, o) / PACK;
        bool overwrites = fresh && tile < groups;
        LONG_LOOP for (int run = v * rows; run < copies * VARIABLES * rows; run += VARIABLES * run_length)
        LONG_LOOP for (int row = run; row < run + run_length; row += CHUNK_ROWS, overwrites = false) {
            const int row_count = min(CHUNK_ROWS, run + run_length - row);
            LONG_LOOP for (int c = 0; c < COLUMN_BLOCK; c++) {
                P bias = overwrites ? 0.0f : to[c * (IN + 1) + IN];
                LONG_LOOP for (int r = 0; r < row_count; r++) {
                    P lanes[LANES], row_sum = 0.0f;
                    transpose_lanes(lanes, dy + (row + r) * COLUMNS, o + c * PACK, COLUMNS);
                    UNROLL for (int n = 0; n < TERMS; n++)
                        gradients[c][r * TERMS + n] = n < LANES ? lanes[n] : divide_by_i(lanes[n - LANES]);
                    UNROLL for (int n = 0; n < LANES; n++) row_sum = n ? row_sum + lanes[n] : lanes[n];
                    bias += row_sum;
                }
                to[c * (IN + 1) + IN] = BIAS ? bias : 0.0f;
            }
            LONG_LOOP for (int first = 0; first < IN; first += IN_BLOCK) {
                __global const float *from = x + ((size_t)row * IN + first) * TERMS;
                P sum[IN_BLOCK][COLUMN_BLOCK];
                EACH_WEIGHT(i, c) sum[i][c] = 0.0f;
                LONG_LOOP for (int r = 0; r < row_count; r++, from += IN * TERMS)
                    PRAGMA(unroll (TERMS < 4 ? TERMS : 4)) for (int n = 0; n < TERMS; n++)
                        EACH_WEIGHT(i, c)
                            sum[i][c] += from[(INSIDE(first + i, IN, IN_BLOCK) ? i : 0) * TERMS + n] * gradients[c][r * TERMS + n];
                if (!overwrites) EACH_WEIGHT(i, c)
                    if (INSIDE(first + i, IN, IN_BLOCK)) sum[i][c] += to[c * (IN + 1) + first + i];
                EACH_WEIGHT(i, c) if (INSIDE(first + i, IN, IN_BLOCK)) to[c * (IN + 1) + first + i] = sum[i][c];
            }
        }
    }
}

// The block-diagonal map: output o belongs to head o / HEAD_OUT, which reads HEAD_IN inputs, or the remaining ones.
// x (ROWS, IN)   w (VARIABLES, OUT, HEAD_IN + 1)   y (ROWS, OUT), each for every variable
#define HEAD_ROW(row, o) ((VARIABLE(row) * OUT + (o)) * (HEAD_IN + 1))

__kernel void FeedForwardMHConv(__global const V *x, __global const float *w, __global V *y, __global V *pre) {
    EACH(item, ALL_ROWS * OUT) {
        const int row = item / OUT, o = item % OUT, first = o / HEAD_OUT * HEAD_IN;
        V sum = w[HEAD_ROW(row, o) + HEAD_IN];
        for (int i = 0; i < HEAD_IN; i++)
            if (first + i < IN) sum += x[row * IN + first + i] * w[HEAD_ROW(row, o) + i];
        GIVE(pre, item, sum);
        y[item] = activate(sum, ACTIVATION);
    }
}

__kernel void CalcHiddenGradientMHConv(__global const V *x, __global const float *w, __global const V *dy,
                                       __global V *dx, __global const V *dx_saved, __global float *dw) {
    EACH(item, NEEDED(dx) * ALL_ROWS * IN) {
        const int row = item / IN, i = item % IN, first = i / HEAD_IN * HEAD_OUT;
        V sum = 0.0f;
        for (int o = first; o < first + HEAD_OUT; o++)
            if (o < OUT) sum += dy[row * OUT + o] * w[HEAD_ROW(row, o) + i % HEAD_IN];
        GIVE(dx, item, SLOPED(dx, item, sum));
    }
    EACH(item, NEEDED(dw) * VARIABLES * OUT * (HEAD_IN + 1)) {
        const int tap = item % (HEAD_IN + 1), o = item / (HEAD_IN + 1) % OUT, v = item / ((HEAD_IN + 1) * OUT);
        const int i = o / HEAD_OUT * HEAD_IN + tap;
        if (tap < HEAD_IN && i >= IN) continue;
        V sum = 0.0f;
        for (int n = 0; n < COPIES * ROWS; n++)
            sum += dy[ROW_OF(v, n) * OUT + o] * (tap < HEAD_IN ? x[ROW_OF(v, n) * IN + i] : (V)1.0f);
        dw[item] += total(sum);
    }
}
