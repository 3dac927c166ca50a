// Relative attention of UNITS queries to KEYS keys, in HEADS heads of KEY coordinates:
//
//   t[u,h,j] = ((q + gc) . k + (q + gp) . bk + k . bk) / sqrt(KEY)     p = the softmax of t over j
//   y[u,h] = sum_j p[u,h,j] (v + bv)[j,h]
//
// q (2, UNITS, HEADS, KEY) from RelativeQueries   k, bk, v, bv (KEYS, HEADS, KEY)   y (UNITS, HEADS, KEY)
// t and p are (UNITS, HEADS, KEYS), or with KEYS_FIRST (KEYS, UNITS, HEADS) for a softmax of many rows in parallel.
// k and v have PLAIN_COPIES, which is 1 where all copies attend to the same context.
//
// With CHUNKED the keys come in several chunks. Then log_sum (UNITS, HEADS) is the logarithm of the softmax's
// denominator up to this chunk, and total_log_sum that of all chunks.

// y = (q + gc, q + gp), where gc and gp are each the sum of a pair.   q (SIZE)   gc, gp (SIZE, 2)   y (2, SIZE)
#define PAIR_SUM(g) (g[(uint)i % SIZE].x + g[(uint)i % SIZE].y)
__kernel void RelativeQueries(__global const V *q, __global const float2 *gc, __global const float2 *gp, __global V *y) {
    MAP(V, y, i, COPIES * 2 * SIZE, q[(uint)i / (2 * SIZE) * SIZE + (uint)i % SIZE] + ((uint)i / SIZE % 2 ? PAIR_SUM(gp) : PAIR_SUM(gc)));
}

__kernel void RelativeQueriesGrad(__global const V *dy, __global V *dq, __global const V *dq_saved, __global float2 *dgc,
                                  __global float2 *dgp) {
    MAP(V, dq, i, COPIES * SIZE, SLOPED(dq, i, dy[i + (uint)i / SIZE * SIZE] + dy[i + (uint)i / SIZE * SIZE + SIZE]));
    EACH(i, NEEDED(dgc) * SIZE) {
        const float2 old_content = dgc[i], old_position = dgp[i];
        V content = 0.0f, position = 0.0f;
        LONG_LOOP for (int c = 0; c < COPIES; c++) content += dy[2 * c * SIZE + i], position += dy[(2 * c + 1) * SIZE + i];
        dgc[i] = old_content + total(content);
        dgp[i] = old_position + total(position);
    }
}

#define DEPTH (KEY / ALONG)
#define INNER (HEADS * DEPTH)
#define HEAD(c, u, h) (((c) * UNITS + (u)) * HEADS + (h))
#define QUERY(c, part, u) (((2 * (c) + (part)) * UNITS + (u)) * INNER)
#define BIASED(c, j) (((c) * KEYS + (j)) * INNER)
#define PLAIN(c, j) BIASED((c) % PLAIN_COPIES, j)
#define SCORE(c, u, h, j) (KEYS_FIRST ? (((c) * KEYS + (j)) * UNITS + (u)) * HEADS + (h) : HEAD(c, u, h) * KEYS + (j))
#define FOR(i, count) UNROLL for (int i = 0; i < (count); i++)
#define CHUNK_FRACTION(at) (CHUNKED ? bounded_exp(log_sum[at] - total_log_sum[at]) : (V)1.0f)

// An item has one of three shapes.
// A pair item takes PAIR_QUERIES queries U(i) by PAIR_KEYS keys J(n) of head h, and sums over the coordinates.
#define PAIR_ITEMS (COPIES * HEADS * (UNITS / PAIR_QUERIES) * (KEYS / PAIR_KEYS))
#define PAIR_ITEM                        \
    uint rest = item;                    \
    COORDINATE(h, HEADS);                \
    COORDINATE(u, UNITS / PAIR_QUERIES); \
    COORDINATE(j, KEYS / PAIR_KEYS);     \
    const uint c = rest
#define U(i) PLACE(u, i, PAIR_QUERIES, UNITS, 1)
#define J(n) (j * PAIR_KEYS + (n))
#define EACH_COORDINATE(floats) LOOP((floats) * WIDE(KEY) * LANES) for (int round = 0; round < DEPTH / WIDE(KEY); round++)
#define ROTATED (h * DEPTH + WIDE(KEY) * TURN(round, h + HEADS * j, DEPTH / WIDE(KEY)))

// A query item takes RUN coordinates from `at` of QUERY_BLOCK queries from `first`, and sums over the keys.
// A key item takes those of KEY_BLOCK keys, and sums over the queries.
#define ROW_ITEM(rows, block)          \
    uint rest = item;                  \
    COORDINATE(run, INNER / RUN);      \
    COORDINATE(row, (rows) / (block)); \
    const uint at = run * RUN, h = at / DEPTH, first = row * (block)

// Stores `rows` sums of RUN coordinates as the gradient `name`; row i starts at `start`.
#define GIVE_ROWS(name, sum, rows, start)                                                      \
    if (NEEDED(name)) FOR(i, rows) FOR(d, RUN)                                                 \
        sum[i][d] = PRIOR(name, (start) + at + d) + SLOPED(name, (start) + at + d, sum[i][d]); \
    if (NEEDED(name)) FOR(i, rows) PUT(name + (start) + at, sum[i], RUN)

// The sum of an R's values.
static inline __attribute__((overloadable)) V reduce_vector(const V sum) { return sum; }
#if LANES == 1
static inline __attribute__((overloadable)) V reduce_vector(const float8 sum) {
    const float4 quad = sum.lo + sum.hi;
    return (quad.x + quad.z) + (quad.y + quad.w);
}
#endif

__kernel void MHRelativeAttentionScore(__global const R *q, __global const R *k, __global const R *bk, __global V *t) {
    EACH(item, PAIR_ITEMS) {
        PAIR_ITEM;
        R sum[PAIR_QUERIES][PAIR_KEYS], shared[PAIR_KEYS];
        R content[PAIR_KEYS][WIDE(KEY)], position[PAIR_KEYS][WIDE(KEY)], query[WIDE(KEY)];
        FOR(n, PAIR_KEYS) {
            shared[n] = 0.0f;
            FOR(i, PAIR_QUERIES) sum[i][n] = 0.0f;
        }
        EACH_COORDINATE(2 * (PAIR_QUERIES + PAIR_KEYS)) {
            FOR(n, PAIR_KEYS) {
                TAKE(content[n], k + PLAIN(c, J(n)) + ROTATED, WIDE(KEY));
                TAKE(position[n], bk + BIASED(c, J(n)) + ROTATED, WIDE(KEY));
                FOR(d, WIDE(KEY)) shared[n] += content[n][d] * position[n][d];
            }
            FOR(part, 2) FOR(i, PAIR_QUERIES) {
                TAKE(query, q + QUERY(c, part, U(i)) + ROTATED, WIDE(KEY));
                FOR(n, PAIR_KEYS) FOR(d, WIDE(KEY)) sum[i][n] += query[d] * (part ? position[n][d] : content[n][d]);
            }
        }
        FOR(i, PAIR_QUERIES) FOR(n, PAIR_KEYS) t[SCORE(c, U(i), h, J(n))] = reduce_vector(sum[i][n] + shared[n]) * rsqrt((float)KEY);
    }
}

// dt comes from MHRelativeAttentionOutGrad, already divided by sqrt(KEY).
__kernel void MHRelativeAttentionInsideGradients(__global const V *q, __global const V *k, __global const V *bk,
                                                 __global const V *dt, __global V *dq, __global V *dk, __global const V *dk_saved,
                                                 __global V *dbk, __global const V *dbk_saved) {
    V first_operand[RUN], second_operand[RUN];
    EACH(item, NEEDED(dq) * COPIES * (UNITS / QUERY_BLOCK) * (INNER / RUN)) {
        ROW_ITEM(UNITS, QUERY_BLOCK);
        const uint c = rest;
        V sum[2][QUERY_BLOCK][RUN];
        FOR(part, 2) FOR(i, QUERY_BLOCK) FOR(d, RUN) sum[part][i][d] = PRIOR(dq, QUERY(c, part, first + i) + at + d);
        LOOP((2 * RUN + QUERY_BLOCK) * LANES) for (int j = 0; j < KEYS; j++) {
            TAKE(first_operand, k + PLAIN(c, j) + at, RUN);
            TAKE(second_operand, bk + BIASED(c, j) + at, RUN);
            FOR(i, QUERY_BLOCK) {
                const V g = dt[SCORE(c, first + i, h, j)];
                FOR(d, RUN) sum[0][i][d] += g * first_operand[d], sum[1][i][d] += g * second_operand[d];
            }
        }
        FOR(part, 2) FOR(i, QUERY_BLOCK) PUT(dq + QUERY(c, part, first + i) + at, sum[part][i], RUN);
    }
    EACH(item, PLAIN_COPIES * (KEYS / KEY_BLOCK) * (INNER / RUN)) {
        ROW_ITEM(KEYS, KEY_BLOCK);
        V content[KEY_BLOCK][RUN], position[KEY_BLOCK][RUN], shared[KEY_BLOCK];
        FOR(i, KEY_BLOCK) FOR(d, RUN) content[i][d] = 0.0f;
        _Pragma("unroll 1") for (uint c = rest; c < rest + COPIES / PLAIN_COPIES; c++) {
            FOR(i, KEY_BLOCK) {
                shared[i] = 0.0f;
                FOR(d, RUN) position[i][d] = 0.0f;
            }
            LOOP((2 * RUN + KEY_BLOCK) * LANES) for (int u = 0; u < UNITS; u++) {
                TAKE(first_operand, q + QUERY(c, 0, u) + at, RUN);
                TAKE(second_operand, q + QUERY(c, 1, u) + at, RUN);
                FOR(i, KEY_BLOCK) {
                    const V g = dt[SCORE(c, u, h, first + i)];
                    shared[i] += g;
                    FOR(d, RUN) content[i][d] += g * first_operand[d], position[i][d] += g * second_operand[d];
                }
            }
            FOR(i, KEY_BLOCK) {
                TAKE(first_operand, k + PLAIN(c, first + i) + at, RUN);
                TAKE(second_operand, bk + BIASED(c, first + i) + at, RUN);
                FOR(d, RUN) content[i][d] += shared[i] * second_operand[d], position[i][d] += shared[i] * first_operand[d];
            }
            GIVE_ROWS(dbk, position, KEY_BLOCK, BIASED(c, first + i));
        }
        GIVE_ROWS(dk, content, KEY_BLOCK, BIASED(rest, first + i));
    }
}

// A later chunk adds to y, after scaling y by `previous_fraction` (UNITS, HEADS).
__kernel void MHRelativeAttentionOut(__global const V *p, __global const R *v, __global const R *bv,
                                     __global const V *previous_fraction, __global R *y) {
    EACH(item, COPIES * (UNITS / OUT_BLOCK) * (INNER / RUN)) {
        ROW_ITEM(UNITS, OUT_BLOCK);
        const uint c = rest;
        R sum[OUT_BLOCK][RUN], value[RUN], bias[RUN];
        FOR(i, OUT_BLOCK) FOR(d, RUN)
            sum[i][d] = MODE_y == 2 ? y[(c * UNITS + first + i) * INNER + at + d] * previous_fraction[HEAD(c, first + i, h)] : (R)0.0f;
        LOOP((2 * RUN + OUT_BLOCK) * LANES) for (int j = 0; j < KEYS; j++) {
            TAKE(value, v + PLAIN(c, j) + at, RUN);
            TAKE(bias, bv + BIASED(c, j) + at, RUN);
            FOR(i, OUT_BLOCK) FOR(d, RUN) sum[i][d] += p[SCORE(c, first + i, h, j)] * (value[d] + bias[d]);
        }
        FOR(i, OUT_BLOCK) PUT(y + (c * UNITS + first + i) * INNER + at, sum[i], RUN);
    }
}

// mean (UNITS, HEADS) = dy . y, which the softmax subtracts from the gradient of each of its terms.
__kernel void MHRelativeAttentionMeanGrad(__global const V *y, __global const V *dy, __global V *mean) {
    EACH(head, COPIES * UNITS * HEADS) {
        V sum = 0.0f;
        DEEP_LOOP for (int d = 0; d < KEY; d++) sum += dy[head * KEY + TURN(d, head, KEY)] * y[head * KEY + TURN(d, head, KEY)];
        mean[head] = sum;
    }
}

__kernel void MHRelativeAttentionOutGrad(__global const V *p, __global const V *v, __global const V *bv, __global const V *log_sum,
                                         __global const V *total_log_sum, __global const V *mean, __global const V *dy, __global V *dt,
                                         __global V *dv, __global const V *dv_saved, __global V *dbv, __global const V *dbv_saved) {
    EACH(item, PLAIN_COPIES * (KEYS / KEY_BLOCK) * (INNER / RUN)) {
        ROW_ITEM(KEYS, KEY_BLOCK);
        V total_sum[KEY_BLOCK][RUN], copy_sum[KEY_BLOCK][RUN], gradients[RUN];
        FOR(i, KEY_BLOCK) FOR(d, RUN) total_sum[i][d] = 0.0f;
        _Pragma("unroll 1") for (uint c = rest; c < rest + COPIES / PLAIN_COPIES; c++) {
            FOR(i, KEY_BLOCK) FOR(d, RUN) copy_sum[i][d] = 0.0f;
            LOOP((RUN + KEY_BLOCK + 2 * CHUNKED) * LANES) for (int u = 0; u < UNITS; u++) {
                TAKE(gradients, dy + (c * UNITS + u) * INNER + at, RUN);
                FOR(d, RUN) gradients[d] *= CHUNK_FRACTION(HEAD(c, u, h));
                FOR(i, KEY_BLOCK) FOR(d, RUN) copy_sum[i][d] += p[SCORE(c, u, h, first + i)] * gradients[d];
            }
            FOR(i, KEY_BLOCK) FOR(d, RUN) total_sum[i][d] += copy_sum[i][d];
            GIVE_ROWS(dbv, copy_sum, KEY_BLOCK, BIASED(c, first + i));
        }
        GIVE_ROWS(dv, total_sum, KEY_BLOCK, BIASED(rest, first + i));
    }
    EACH(item, NEEDED(dt) * PAIR_ITEMS) {
        PAIR_ITEM;
        V sum[PAIR_QUERIES][PAIR_KEYS], value[PAIR_KEYS][WIDE(KEY)], second_operand[WIDE(KEY)];
        FOR(i, PAIR_QUERIES) FOR(n, PAIR_KEYS) sum[i][n] = -mean[HEAD(c, U(i), h)];
        EACH_COORDINATE(PAIR_QUERIES + 2 * PAIR_KEYS) {
            FOR(n, PAIR_KEYS) {
                TAKE(value[n], v + PLAIN(c, J(n)) + ROTATED, WIDE(KEY));
                TAKE(second_operand, bv + BIASED(c, J(n)) + ROTATED, WIDE(KEY));
                FOR(d, WIDE(KEY)) value[n][d] += second_operand[d];
            }
            FOR(i, PAIR_QUERIES) {
                TAKE(second_operand, dy + (c * UNITS + U(i)) * INNER + ROTATED, WIDE(KEY));
                FOR(n, PAIR_KEYS) FOR(d, WIDE(KEY)) sum[i][n] += second_operand[d] * value[n][d];
            }
        }
        FOR(i, PAIR_QUERIES) FOR(n, PAIR_KEYS) sum[i][n] *= p[SCORE(c, U(i), h, J(n))] * (CHUNK_FRACTION(HEAD(c, U(i), h)) * rsqrt((float)KEY));
        FOR(i, PAIR_QUERIES) FOR(n, PAIR_KEYS) GIVE(dt, SCORE(c, U(i), h, J(n)), sum[i][n]);
    }
}
