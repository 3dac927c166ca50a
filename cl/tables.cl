// From tables that hold one row after another to tensors. Words are moved as they are, so they may be integers.

#define LANE(i) ((uint)(i) % LANES)

// y (rows, WIDTH) = the rows of `table` from each sample's row + first on, step apart.
__kernel void GatherRows(__global const uint *table, __global const uint *row, __global uint *y, const int first,
                         const int rows, const int step) {
    EACH(i, rows * LANES) {
        const int r = (uint)i / LANES;
        __global const uint *from = table + (row[LANE(i)] + first + r * step) * (size_t)WIDTH;
        uint words[WIDTH];
        _Pragma("unroll 16") for (int c = 0; c < WIDTH; c++) words[c] = from[c];
        _Pragma("unroll 16") for (int c = 0; c < WIDTH; c++) y[(r * WIDTH + c) * LANES + LANE(i)] = words[c];
    }
}

// y (size) = this step's samples, from a table (steps, batch, copies * size) that `cursor` counts through.
__kernel void TakeSamples(__global const uint *table, __global const uint *cursor, __global uint *y, const int size,
                          const int copies, const int tile, const int batch) {
    EACH(i, copies * size * LANES) {
        const int sample = *cursor * batch + min(tile * LANES + (int)LANE(i), batch - 1);
        y[i] = table[sample * (size_t)(copies * size) + (uint)i / LANES];
    }
}

// Takes this step's learning rates from a table (steps, size), and counts the step: counters are (seed, step, cursor).
__kernel void FinishStep(__global const float *table, __global float *rates, __global uint *counters, const int size,
                         const int steps) {
    ACROSS(only, 1) {
        for (int i = 0; i < size; i++) rates[i] = table[counters[2] * size + i];
        counters[1]++;
        counters[2] = (counters[2] + 1) % steps;
    }
}
