// Scaled dot-product attention that stores no scores, and the time derivative that Conformer feeds it.
//
//   t[h,u,j] = q[h,u] . k[h mod GROUPS,j]     p = the softmax over j of scale t     y[h,u] = sum_j p[h,u,j] v[h mod GROUPS,j]
//
//   q (HEADS, QUERIES, KEY)   k (GROUPS, KEYS, KEY)   v (GROUPS, KEYS, VALUE)   y (HEADS, QUERIES, VALUE)
//
// With TOP < KEYS the softmax takes only the TOP largest t of each row, and the lower index wins a tie.
// The backward kernels recompute p from `statistics` (HEADS, QUERIES, 4): the row's maximum, the inverse of its sum,
// its smallest selected t, and the last selected index among those equal to it. They need t bit for bit, hence fma.
// An item processes ALONG tokens, and holds one row of scores in `scratch` (tokens, COLUMNS), of which it has one column.
// If a CPU's work-groups share a tile, their parts of `scratch` are GROUP_STRIDE apart.

enum { ROW_MAXIMUM, ROW_INVERSE_SUM, ROW_THRESHOLD, ROW_LAST_TIE, STATISTIC_COUNT };

#define SCORE(j) scratch[(j) * COLUMNS + column]
#define FOR_COMPONENTS(size) _Pragma("unroll 32") for (int d = 0; d < (size); d++)
#define FOR_TOKENS(j, count) _Pragma("unroll 2") for (int j = 0; j < (count); j++)
#define IS_DROPPED(t, j, threshold, last_tie) ((t) < (threshold) | ((t) == (threshold) & (j) > (last_tie)))

// Declares `name`: the rows of `source` (heads, count, size) from the token `first` of `head` on, a token in each component.
#define LOAD_TOKENS(name, source, count, size)                                      \
    R name[size];                                                                   \
    _Pragma("unroll 1") for (int n = 0; n < ALONG; n++)                             \
        FOR_COMPONENTS(size) ((V *)&name[d])[n] = source[(head * (count) + min(first + n, (count) - 1)) * (size) + d]

#define STORE_TOKENS(target, values, count, size)                                   \
    _Pragma("unroll 1") for (int n = 0; n < min(ALONG, (count) - first); n++)       \
        FOR_COMPONENTS(size) GIVE(target, (head * (count) + first + n) * (size) + d, ((V *)&values[d])[n])

// A CPU keeps this many independent sums in registers, which hides the latency of an addition.
#define CHAINS(count) (WORKERS > 1 ? 1 : (count) < 8 ? (count) : 8)

// Runs `statement` for each j < count, with `product` the dot product of `tokens` and the row `row` of `source`.
// `block` tokens are processed together, and the last block may overlap the one before it.
#define FOR_PRODUCTS(tokens, source, count, block, row, size, statement)                         \
    PRAGMA(unroll (WORKERS > 1 ? 2 : 1)) for (int start = 0; start < (count); start += block) {  \
        const long base = min(start, (count) - block);                                           \
        R products[block];                                                                       \
        UNROLL for (int n = 0; n < block; n++) products[n] = 0.0f;                               \
        PRAGMA(unroll (WORKERS > 1 ? 32 : 2)) for (int d = 0; d < (size); d++)                   \
            UNROLL for (int n = 0; n < block; n++) {                                             \
                const long j = base + n;                                                         \
                products[n] = fma(tokens[d], (R)source[(row) * (size) + d], products[n]);        \
            }                                                                                    \
        UNROLL for (int n = 0; n < block; n++) {                                                 \
            const int j = base + n;                                                              \
            const R product = products[n];                                                       \
            if (j >= start) { statement; }                                                       \
        }                                                                                        \
    }

// Declares `name`: the sum over j < count of SCORE(j) times the row `row` of `source`, SUM_BLOCK components at a time.
#define SUM_BLOCK(size) (WORKERS == 1 && (size) % 8 == 0 ? 8 : (size))
#define WEIGHTED_SUM(name, source, count, row, size)                                             \
    R name[size];                                                                                \
    _Pragma("unroll 1") for (int start = 0; start < (size); start += SUM_BLOCK(size)) {          \
        R sums[SUM_BLOCK(size)];                                                                 \
        FOR_COMPONENTS(SUM_BLOCK(size)) sums[d] = 0.0f;                                          \
        FOR_TOKENS(j, count) {                                                                   \
            const R weight = SCORE(j);                                                           \
            __global const V *values = source + (row) * (size) + start;                          \
            FOR_COMPONENTS(SUM_BLOCK(size)) sums[d] += weight * values[d];                       \
        }                                                                                        \
        FOR_COMPONENTS(SUM_BLOCK(size)) name[start + d] = sums[d];                               \
    }

// Declares the item's `head` and `first` token, and its `column` of the scratch.
#define LOCATE_ITEM(count)                                                                   \
    const int head = item / CEIL(count, ALONG), first = item % CEIL(count, ALONG) * ALONG;   \
    const int column = GROUP_STRIDE ? get_group_id(0) * GROUP_STRIDE : worker_
#define KEY_ROW(j) (head % GROUPS * KEYS + (j))

__kernel void MHAttentionOut(__global const V *q, __global const V *k, __global const V *v, __global V *y,
                             __global V *statistics, __global R *scratch, const float scale) {
    EACH(item, HEADS * CEIL(QUERIES, ALONG)) {
        LOCATE_ITEM(QUERIES);
        LOAD_TOKENS(queries, q, QUERIES, KEY);
        R maximum = -INFINITY, low = INFINITY;
        FOR_PRODUCTS(queries, k, KEYS, CHAINS(KEYS), KEY_ROW(j), KEY,
                     SCORE(j) = product; maximum = larger(maximum, product); low = smaller(low, product))

        // An interpolation search for the TOP-th largest score. Both bounds are scores, so each pass excludes one at least.
        R high = maximum, count_from_low = (float)KEYS, count_above_high = 0.0f;
        _Pragma("unroll 1") for (int pass = 0; pass < (TOP < KEYS ? KEYS : 0); pass++) {
            const R open = low < high ? (R)1.0f : (R)0.0f;
            float open_count = 0.0f;
            UNROLL for (int n = 0; n < ALONG * LANES; n++) open_count += ((const float *)&open)[n];
            if (open_count == 0.0f) break;
            const R fraction = (count_from_low - (TOP - 0.5f)) / (count_from_low - count_above_high + 1.0f);
            const R estimate = low + (high - low) * smaller(larger(fraction, (R)0.125f), (R)0.875f);
            const R pivot = estimate > low & estimate < high ? estimate : high;
            R count = 0.0f, above = INFINITY, below = -INFINITY;
            _Pragma("unroll 4") for (int j = 0; j < KEYS; j++) {
                const R t = SCORE(j);
                count += t >= pivot ? (R)1.0f : (R)0.0f;
                above = smaller(above, t >= pivot ? t : (R)INFINITY), below = larger(below, t >= pivot ? (R)-INFINITY : t);
            }
            low = count >= (float)TOP ? above : low, count_from_low = count >= (float)TOP ? count : count_from_low;
            high = count < (float)TOP ? below : count == (float)TOP ? above : high;
            count_above_high = count < (float)TOP ? count : count_above_high;
        }

        R sum = 0.0f, last_tie = -1.0f, remaining_ties = (float)TOP - count_above_high;
        FOR_TOKENS(j, KEYS) {
            const R t = SCORE(j);
            R weight = bounded_exp((t - maximum) * scale);
            if (TOP < KEYS) {
                last_tie = t == low & remaining_ties > 0.0f ? (R)(float)j : last_tie;
                remaining_ties -= t == low ? (R)1.0f : (R)0.0f;
                weight = IS_DROPPED(t, (R)(float)j, low, last_tie) ? (R)0.0f : weight;
            }
            SCORE(j) = weight;
            sum += weight;
        }
        R row[STATISTIC_COUNT] = {maximum, 1.0f / sum, low, last_tie};
        WEIGHTED_SUM(output, v, KEYS, KEY_ROW(j), VALUE);
        FOR_COMPONENTS(VALUE) output[d] *= row[ROW_INVERSE_SUM];
        STORE_TOKENS(y, output, QUERIES, VALUE);
        STORE_TOKENS(statistics, row, QUERIES, STATISTIC_COUNT);
    }
}

// p from the dot product of a query, whose statistics are `row`, with the key number `j`.
#define STORE_PROBABILITY(target, row, j)                                                          \
    R probability = bounded_exp((product - (row)[ROW_MAXIMUM]) * scale) * (row)[ROW_INVERSE_SUM];  \
    if (TOP < KEYS) probability = IS_DROPPED(product, j, (row)[ROW_THRESHOLD], (row)[ROW_LAST_TIE]) ? (R)0.0f : probability; \
    target = probability

// dq[u] = sum_j dt[u,j] k[j], where dt = scale p (dy[u] . v[j] - mean[u]) and mean (HEADS, QUERIES) is dy . y.
__kernel void MHAttentionQueryGradients(__global const V *q, __global const V *k, __global const V *v,
                                        __global const V *statistics, __global const V *dy, __global const V *mean,
                                        __global V *dq, __global R *scratch, const float scale) {
    EACH(item, HEADS * CEIL(QUERIES, ALONG)) {
        LOCATE_ITEM(QUERIES);
        LOAD_TOKENS(queries, q, QUERIES, KEY);
        LOAD_TOKENS(row, statistics, QUERIES, STATISTIC_COUNT);
        FOR_PRODUCTS(queries, k, KEYS, CHAINS(KEYS), KEY_ROW(j), KEY,
                     STORE_PROBABILITY(SCORE(j), row, (R)(float)j))
        LOAD_TOKENS(output_gradient, dy, QUERIES, VALUE);
        LOAD_TOKENS(row_mean, mean, QUERIES, 1);
        FOR_PRODUCTS(output_gradient, v, KEYS, CHAINS(KEYS), KEY_ROW(j), VALUE,
                     SCORE(j) *= (product - row_mean[0]) * scale)
        WEIGHTED_SUM(gradient, k, KEYS, KEY_ROW(j), KEY);
        STORE_TOKENS(dq, gradient, QUERIES, KEY);
    }
}

// dv[j] = sum_u p[u,j] dy[u] and dk[j] = sum_u dt[u,j] q[u], over the queries of all heads of the group `head`.
#define QUERY_ROW(i) (HEADS <= GROUPS ? head * QUERIES + (i) : (head + (i) / QUERIES * GROUPS) * QUERIES + (i) % QUERIES)
__kernel void MHAttentionInsideGradients(__global const V *q, __global const V *k, __global const V *v,
                                         __global const V *statistics, __global const V *dy, __global const V *mean,
                                         __global V *dk, __global V *dv, __global R *scratch, const float scale) {
    EACH(item, GROUPS * CEIL(KEYS, ALONG)) {
        LOCATE_ITEM(KEYS);
        const int query_count = (HEADS % GROUPS == 0 ? HEADS / GROUPS : CEIL(HEADS - head, GROUPS)) * QUERIES;
        R key_index;
        UNROLL for (int n = 0; n < ALONG; n++) ((V *)&key_index)[n] = (float)(first + n);
        LOAD_TOKENS(keys, k, KEYS, KEY);
        FOR_PRODUCTS(keys, q, query_count, CHAINS(QUERIES), QUERY_ROW(j), KEY,
                     STORE_PROBABILITY(SCORE(j), statistics + QUERY_ROW(j) * STATISTIC_COUNT, key_index))
        WEIGHTED_SUM(value_gradient, dy, query_count, QUERY_ROW(j), VALUE);
        STORE_TOKENS(dv, value_gradient, KEYS, VALUE);
        LOAD_TOKENS(values, v, KEYS, VALUE);
        FOR_PRODUCTS(values, dy, query_count, CHAINS(QUERIES), QUERY_ROW(j), VALUE,
                     SCORE(j) *= (product - mean[QUERY_ROW(j)]) * scale)
        WEIGHTED_SUM(key_gradient, q, query_count, QUERY_ROW(j), KEY);
        STORE_TOKENS(dk, key_gradient, KEYS, KEY);
    }
}

// y[o,u,SLOT] = (x[o,u + 1] - x[o,u - 1]) / 2, one-sided at both ends, and y[o,u,1 - SLOT] = x[o,u].
// x (OUTER, STEPS, WIDTH)   y (OUTER, STEPS, 2, WIDTH)
#define RUNS (WIDTH / ALONG)
#define DIFFERENCE_FACTOR(u) ((u) == 0 || (u) == STEPS - 1 ? 1.0f : 0.5f)
#define PAIRED(i, slot) ((i) + ((i) / RUNS + (slot)) * RUNS)
__kernel void TimeDerivative(__global const R *x, __global R *y) {
    EACH(i, COPIES * OUTER * STEPS * RUNS) {
        const int u = i / RUNS % STEPS;
        y[PAIRED(i, 1 - SLOT)] = x[i];
        y[PAIRED(i, SLOT)] = DIFFERENCE_FACTOR(u) * (x[u < STEPS - 1 ? i + RUNS : i] - x[u > 0 ? i - RUNS : i]);
    }
}

__kernel void HiddenGradientTimeDerivative(__global const R *dy, __global R *dx) {
    EACH(i, COPIES * OUTER * STEPS * RUNS) {
        const int u = i / RUNS % STEPS, offset = PAIRED(i, SLOT);
        const R from_previous = u > 0 ? DIFFERENCE_FACTOR(u - 1) * dy[offset - 2 * RUNS] : -dy[offset];
        const R from_next = u < STEPS - 1 ? DIFFERENCE_FACTOR(u + 1) * dy[offset + 2 * RUNS] : -dy[offset];
        GIVE(dx, i, dy[PAIRED(i, 1 - SLOT)] + from_previous - from_next);
    }
}
