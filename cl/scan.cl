// The selective state-space scan of Mamba-2 (Dao and Gu). For each head h, from s = 0:
//
//   s_t[p,n] = decay_t s_{t-1}[p,n] + delta_t x_t[p] B_t[n]      y_t[p] = sum_n C_t[n] s_t[p,n] + skip[h] x_t[p]
//
//   u (STEPS, HEADS * HEAD + 2 STATE): x, then B, then C      delta, decay (STEPS, HEADS)      y (STEPS, HEADS, HEAD)
//
// The gradients of x, B and C are the same scan with the roles exchanged, so no state is stored for the backward pass.

// decay = exp(-delta e^a)
__kernel void ScanDecay(__global const V *delta, __global const float *a, __global V *decay) {
    EACH(i, STEPS * HEADS) decay[i] = bounded_exp(delta[i] * -exponent((V)a[(uint)i % HEADS]));
}

// out_t[i] = sum_n q_t[n] s_t[i,n], where s_t = decay_t s_{t-1} + delta_t v_t k_t'. v and out have VALUES entries a head,
// q and k have KEYS. Q_AT is q's first column, Q_ROW its stride between steps and Q_HEAD that between heads; and so on.
// BACKWARD runs from the last step, with s_t = decay_{t+1} s_{t+1} + v_t k_t'.
// MAIN is for y and for the gradient of x: it adds skip v, and going backward multiplies the sum by delta.
// An item keeps the state of BLOCK values through one of CHUNKS time ranges. Several ranges occupy a GPU's
// workers: a first call, with ENDS, runs each from s = 0 and writes its last state and its total decay to `out`,
// from which the second, reading them as `ends` (CHUNKS - 1, KEYS + 1, HEADS * VALUES), computes each initial state.
#define SCAN_END(chunk, n, i) (((chunk) * (KEYS + 1) + (n)) * HEADS * VALUES + h * VALUES + first + (i))
#define SCAN_QUERY(n) q[Q_AT + t * Q_ROW + h * Q_HEAD + (n)]
#define SCAN_KEY(n) k[K_AT + t * K_ROW + h * K_HEAD + (n)]
#define SCAN_VALUE(i) v[V_AT + t * V_ROW + h * V_HEAD + first + (i)]

__kernel void SelectiveScan(__global const V *q, __global const V *k, __global const V *v, __global const V *delta,
                            __global const V *decay, __global const float *skip, __global const V *ends,
                            __global V *out) {
    EACH(item, (CHUNKS - ENDS) * HEADS * VALUES / BLOCK) {
        const int h = item * BLOCK / VALUES % HEADS, first = item * BLOCK % VALUES;
        const int chunk = CHUNKS == 1 ? 0 : item * BLOCK / (HEADS * VALUES);
        V s[KEYS][BLOCK], total_decay = 1.0f;
        UNROLL for (int n = 0; n < KEYS; n++)
            UNROLL for (int i = 0; i < BLOCK; i++) s[n][i] = 0.0f;
        _Pragma("unroll 1") for (int previous = 0; previous < (ENDS ? 0 : chunk); previous++)
            UNROLL for (int n = 0; n < KEYS; n++)
                UNROLL for (int i = 0; i < BLOCK; i++) s[n][i] = ends[SCAN_END(previous, KEYS, 0)] * s[n][i] + ends[SCAN_END(previous, n, i)];
        _Pragma("unroll 1") for (int step = chunk * STEPS / CHUNKS; step < (chunk + 1) * STEPS / CHUNKS; step++) {
            const int t = BACKWARD ? STEPS - 1 - step : step;
            const V step_decay = decay[min(t + BACKWARD, STEPS - 1) * HEADS + h], size = delta[t * HEADS + h];
            V added[BLOCK], sum[BLOCK];
            UNROLL for (int i = 0; i < BLOCK; i++) {
                added[i] = BACKWARD ? SCAN_VALUE(i) : size * SCAN_VALUE(i);
                sum[i] = 0.0f;
            }
            _Pragma("unroll 16") for (int n = 0; n < KEYS; n++) {
                const V key = SCAN_KEY(n), query = SCAN_QUERY(n);
                UNROLL for (int i = 0; i < BLOCK; i++) {
                    s[n][i] = step_decay * s[n][i] + added[i] * key;
                    sum[i] += query * s[n][i];
                }
            }
            total_decay *= step_decay;
            if (!ENDS) UNROLL for (int i = 0; i < BLOCK; i++) {
                if (MAIN) sum[i] = (BACKWARD ? size * sum[i] : sum[i]) + skip[h] * SCAN_VALUE(i);
                GIVE(out, t * OUT_ROW + h * VALUES + first + i, sum[i]);
            }
        }
        if (ENDS) {
            out[SCAN_END(chunk, KEYS, 0)] = total_decay;
            UNROLL for (int n = 0; n < KEYS; n++)
                UNROLL for (int i = 0; i < BLOCK; i++) out[SCAN_END(chunk, n, i)] = s[n][i];
        }
    }
}

// Sums the heads' gradients of B (still without delta) and of C, each (STEPS, HEADS, STATE), into du.
// terms (STEPS, HEADS, 3) gets the products B . head_db, C . head_dc - delta B . head_db and x . dy.
#define ROW (HEADS * HEAD + 2 * STATE)

__kernel void SelectiveScanHeadsGrad(__global const V *u, __global const V *delta, __global const V *dy,
                                     __global const V *head_db, __global const V *head_dc, __global V *du, __global V *terms) {
    EACH(item, NEEDED(du) * STEPS * STATE) {
        const int t = item / STATE, n = item % STATE;
        V b = 0.0f, c = 0.0f;
        LONG_LOOP for (int at = t * HEADS; at < (t + 1) * HEADS; at++) {
            b += delta[at] * head_db[at * STATE + n];
            c += head_dc[at * STATE + n];
        }
        GIVE(du, t * ROW + HEADS * HEAD + n, b);
        GIVE(du, t * ROW + HEADS * HEAD + STATE + n, c);
    }
    EACH(at, STEPS * HEADS) {
        __global const V *row = u + at / HEADS * ROW;
        V b = 0.0f, c = 0.0f, x = 0.0f;
        _Pragma("unroll 4") for (int n = 0; n < STATE; n++) {
            b += row[HEADS * HEAD + n] * head_db[at * STATE + n];
            c += row[HEADS * HEAD + STATE + n] * head_dc[at * STATE + n];
        }
        _Pragma("unroll 4") for (int p = 0; p < HEAD; p++) x += row[at % HEADS * HEAD + p] * dy[at * HEAD + p];
        terms[3 * at] = b, terms[3 * at + 1] = c - delta[at] * b, terms[3 * at + 2] = x;
    }
}

// decay_t scales whatever was written before t and is read from t on. So the gradient of its logarithm is that of
// all reads from t on, minus that of all writes from t on. An item computes ddelta for RUN steps of one head.
#define RUN (WORKERS == 1 ? STEPS : 4)

__kernel void SelectiveScanStepsGrad(__global const V *terms, __global const V *delta, __global const float *a,
                                     __global V *ddelta, __global float *da, __global float *dskip) {
    EACH(item, NEEDED(ddelta) * CEIL(STEPS, RUN) * HEADS) {
        const int h = item % HEADS, first = item / HEADS * RUN, end = min(first + RUN, STEPS);
        const V rate = -exponent((V)a[h]);
        V suffix_sum = 0.0f;
        DEEP_LOOP for (int t = STEPS - 1; t >= end; t--) suffix_sum += terms[3 * (t * HEADS + h) + 1];
        for (int at = (end - 1) * HEADS + h; at >= first * HEADS; at -= HEADS) {
            suffix_sum += terms[3 * at + 1];
            GIVE(ddelta, at, terms[3 * at] + rate * suffix_sum);
        }
    }
    EACH(h, NEEDED(da) * HEADS) {
        V suffix_sum = 0.0f, a_sum = 0.0f, skip_sum = 0.0f;
        DEEP_LOOP for (int at = (STEPS - 1) * HEADS + h; at >= 0; at -= HEADS) {
            suffix_sum += terms[3 * at + 1];
            a_sum += suffix_sum * delta[at];
            skip_sum += terms[3 * at + 2];
        }
        da[h] -= total(exponent((V)a[h]) * a_sum);
        dskip[h] += total(skip_sum);
    }
}
