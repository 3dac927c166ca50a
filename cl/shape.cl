// Kernels that only rearrange values.

// y (copies, size) = x (size), repeated.
__kernel void Repeat(__global const V *x, __global V *y, const int size, const int copies) {
    EACH(i, size) {
        const V value = x[i];
        for (int c = 0; c < copies; c++) y[c * size + i] = value;
    }
}

__kernel void RepeatGrad(__global const V *dy, __global V *dx, const int size, const int copies) {
    EACH(i, size) {
        V sum = 0.0f;
        LONG_LOOP for (int c = 0; c < copies; c++) sum += dy[c * size + i];
        GIVE(dx, i, sum);
    }
}

// y (OUTER, COLUMNS, ROWS, DEPTH) = x (OUTER, ROWS, COLUMNS, DEPTH). With ROWS and COLUMNS swapped it is its own backward.
#define TRANSPOSED(cell) ((cell / (ROWS * COLUMNS) * ROWS + cell % ROWS) * COLUMNS + cell / ROWS % COLUMNS)
__kernel void Transpose(__global const V *x, __global V *y) {
    MAP(V, y, i, COPIES * OUTER * ROWS * COLUMNS * DEPTH, x[TRANSPOSED((uint)i / DEPTH) * DEPTH + (uint)i % DEPTH]);
}

// y (ROWS, LEFT + RIGHT) = a (ROWS, LEFT) concatenated with b (ROWS, RIGHT).
__kernel void ConcatenateBuffers(__global const V *a, __global const V *b, __global V *y) {
    EACH(i, COPIES * ROWS * (LEFT + RIGHT)) {
        const int row = i / (LEFT + RIGHT), at = i % (LEFT + RIGHT);
        y[i] = *(at < LEFT ? a + row * LEFT + at : b + row * RIGHT + at - LEFT);
    }
}

__kernel void DeconcatenateBuffers(__global const V *dy, __global V *da, __global V *db) {
    EACH(i, COPIES * ROWS * (LEFT + RIGHT)) {
        const int row = i / (LEFT + RIGHT), at = i % (LEFT + RIGHT);
        if (at < LEFT) GIVE(da, row * LEFT + at, dy[i]);
        else GIVE(db, row * RIGHT + at - LEFT, dy[i]);
    }
}

// y (OUTER, COUNT, WINDOW) = windows of x (OUTER, LENGTH) that begin at START and are STEP apart; 0 outside x.
__kernel void Windows(__global const V *x, __global V *y) {
    EACH(i, COPIES * OUTER * COUNT * WINDOW) {
        const int at = START + i / WINDOW % COUNT * STEP + i % WINDOW;
        y[i] = at >= 0 && at < LENGTH ? x[i / (COUNT * WINDOW) * LENGTH + at] : (V)0.0f;
    }
}

__kernel void WindowsGrad(__global const V *dy, __global V *dx) {
    EACH(i, COPIES * OUTER * LENGTH) {
        const int at = i % LENGTH - START;
        V sum = 0.0f;
        for (int u = at < 0 ? -1 : min(at / STEP, COUNT - 1); u >= 0 && at - u * STEP < WINDOW; u--)
            sum += dy[(i / LENGTH * COUNT + u) * WINDOW + at - u * STEP];
        GIVE(dx, i, sum);
    }
}

// y (size) = row rows[sample] of a table (any, size). Words are copied unchanged, so they may be integers.
__kernel void GatherSamples(__global const uint *table, __global const uint *rows, __global uint *y, const int size) {
    EACH(i, size * LANES) y[i] = table[rows[(uint)i % LANES] * (size_t)size + (uint)i / LANES];
}
