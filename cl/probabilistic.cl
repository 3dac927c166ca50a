// Attention of the most important queries only. Samples select different rows, so row indices are stored as tensor
// values, and only PickRows addresses single lanes.

// index[r,h] = floor((r + draw[r,h]) UNITS / TOP): a row of stratum r, or without NOISY its middle one. The half
// keeps an inexact division from crossing an integer.   draw, index (TOP, HEADS)
__kernel void SampleKeys(__global const V *draw, __global V *index) {
    EACH(i, COPIES * TOP * HEADS) {
        const V offset = NOISY ? smaller(floor(draw[i] * (float)UNITS), (V)(UNITS - 1.0f)) : (V)(float)(UNITS / 2);
        index[i] = floor((offset + (i / HEADS % TOP * UNITS + 0.5f)) / (float)TOP);
    }
}

// y[r,h] = x[index[r,h],h], or 0 where x has no such row. With the inverse index it is its own backward.
// x (FROM_ROWS, HEADS, KEY)   index (TO_ROWS, HEADS)   y (TO_ROWS, HEADS, KEY).   An item moves KEY_BLOCK values.
__kernel void PickRows(__global const float *x, __global const V *index, __global V *y) {
    EACH(item, COPIES * TO_ROWS * HEADS * (KEY / KEY_BLOCK)) {
        const uint offset = item * KEY_BLOCK, first = offset / (TO_ROWS * HEADS * KEY) * FROM_ROWS * HEADS * KEY + offset % (HEADS * KEY);
        const V requested = index[offset / KEY], row = requested < (float)FROM_ROWS ? requested : (V)0.0f;
        uint from[LANES];
        UNROLL for (int lane = 0; lane < LANES; lane++) from[lane] = (first + (uint)((const float *)&row)[lane] * HEADS * KEY) * LANES + lane;
        LONG_LOOP for (int d = 0; d < KEY_BLOCK; d++) {
            V value;
            UNROLL for (int lane = 0; lane < LANES; lane++) ((float *)&value)[lane] = x[from[lane] + d * LANES];
            GIVE(y, offset + d, requested < (float)FROM_ROWS ? value : (V)0.0f);
        }
    }
}

// A query's largest logit with the sampled keys, minus their mean.   logits (UNITS, HEADS, TOP)   y (UNITS, HEADS)
__kernel void ProbAttentionQeuryImp(__global const V *logits, __global V *y) {
    EACH(i, COPIES * UNITS * HEADS) {
        V maximum = logits[i * TOP], sum = 0.0f;
        LONG_LOOP for (int r = 0; r < TOP; r++) {
            maximum = larger(maximum, logits[i * TOP + r]);
            sum += logits[i * TOP + r];
        }
        y[i] = maximum - sum * (1.0f / TOP);
    }
}

// The rank of each query in its head, by descending importance; the lower index wins a tie.   importance, rank (UNITS, HEADS)
__kernel void RankImportance(__global const V *importance, __global V *rank) {
    EACH(i, COPIES * UNITS * HEADS) {
        const int u = i / HEADS % UNITS;
        const V value = importance[i];
        V count = 0.0f;
        LONG_LOOP for (int other = 0; other < UNITS; other++) {
            const V other_value = importance[i + (other - u) * HEADS];
            count += (other < u ? other_value >= value : other_value > value) ? (V)1.0f : (V)0.0f;
        }
        rank[i] = count;
    }
}

// index[p,h] = the query of rank p.   rank (UNITS, HEADS)   index (TOP, HEADS)
__kernel void TopKImportanceToIndex(__global const V *rank, __global V *index) {
    EACH(i, COPIES * TOP * HEADS) {
        __global const V *ranks = rank + i / (TOP * HEADS) * UNITS * HEADS + i % HEADS;
        V match = 0.0f;
        LONG_LOOP for (int u = 0; u < UNITS; u++) match = ranks[u * HEADS] == (float)(i / HEADS % TOP) ? (V)(float)u : match;
        index[i] = match;
    }
}
