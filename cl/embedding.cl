// From bars to tokens: differences, time codes, patches as long as the main period, and rotary positions.

// y[u] = (x[u], x[u] - x[u + STEP]); the difference is 0 where there is no older row.
// x (UNITS, WIDTH)   y (UNITS, 2, WIDTH)
__kernel void ConcatDiff(__global const V *x, __global V *y) {
    EACH(i, UNITS * WIDTH) {
        const int u = i / WIDTH, offset = i + u * WIDTH;
        y[offset] = x[i];
        y[offset + WIDTH] = u + STEP < UNITS ? x[i] - x[i + STEP * WIDTH] : (V)0.0f;
    }
}

__kernel void ConcatDiffGrad(__global const V *dy, __global V *dx) {
    EACH(i, UNITS * WIDTH) {
        const int u = i / WIDTH, offset = i + u * WIDTH;
        V sum = dy[offset];
        if (u + STEP < UNITS) sum += dy[offset + WIDTH];
        if (u >= STEP) sum -= dy[offset + WIDTH - 2 * STEP * WIDTH];
        GIVE(dx, i, sum);
    }
}

// y[u,k,p] = x[u,k,p] + (sin, cos)(2 pi 2^k time[u] / period[p]). The name has the original's spelling.
// The phase remains an integer number of seconds until the last step.
// x, y (UNITS, HARMONICS, PERIODS, 2)   time (UNITS) in Unix seconds   periods (PERIODS)
__kernel void TSPositonEncoder(__global const V *x, __global const VU *time, __global const uint *periods, __global V *y) {
    EACH(item, UNITS * PERIODS) {
        const int u = item / PERIODS, p = item % PERIODS;
        const uint period = periods[p];
        VU phase = time[u] % period;
        for (int k = 0; k < HARMONICS; k++) {
            const int offset = ((u * HARMONICS + k) * PERIODS + p) * 2;
            const V turns = TO_FLOAT(phase) / (float)period;
            y[offset] = x[offset] + sine(turns);
            y[offset + 1] = x[offset + 1] + sine(turns + 0.25f);
            phase = 2 * phase >= period ? 2 * phase - period : 2 * phase;
        }
    }
}

// The patch length that belongs to each variable's strongest frequency; the lowest frequency wins a tie.
// spectrum (VARIABLES, BINS, 2)   lengths (BINS)   patch (VARIABLES)
__kernel void MainFreq(__global const V *spectrum, __global const float *lengths, __global V *patch) {
    EACH(v, VARIABLES) {
        V max_power = -1.0f, length = lengths[0];
        DEEP_LOOP for (int k = 0; k < BINS; k++) {
            const V re = spectrum[(v * BINS + k) * 2], im = spectrum[(v * BINS + k) * 2 + 1], power = re * re + im * im;
            length = power > max_power ? (V)lengths[k] : length;
            max_power = larger(max_power, power);
        }
        patch[v] = length;
    }
}

// Extracts patches of patch[v] values and pads them with zeros. They start STEP apart, but the last ends with the series.
// Lanes differ in their length, so the last patch tests each length.
// x (VARIABLES, LENGTH)   y (VARIABLES, UNITS, WINDOW)
__kernel void FeedForwardAdaptConv(__global const V *x, __global const V *patch, __global V *y) {
    EACH(i, VARIABLES * UNITS * WINDOW) {
        const int j = i % WINDOW, u = i / WINDOW % UNITS, v = i / (WINDOW * UNITS);
        const V length = patch[v];
        V value = 0.0f;
        if (u == UNITS - 1)
            for (int p = j + 1; p <= min(WINDOW, LENGTH); p++) value = length == (float)p ? x[(v + 1) * LENGTH - p + j] : value;
        else if (u * STEP + j < LENGTH)
            value = length > (float)j ? x[v * LENGTH + u * STEP + j] : value;
        y[i] = value;
    }
}

__kernel void CalcHiddenGradientAdaptConv(__global const V *patch, __global const V *dy, __global V *dx) {
    EACH(i, VARIABLES * LENGTH) {
        const int offset = i % LENGTH, v = i / LENGTH;
        const V length = patch[v];
        V sum = 0.0f;
        for (int u = min(offset / STEP, UNITS - 2); u >= 0 && offset - u * STEP < WINDOW; u--)
            sum += length > (float)(offset - u * STEP) ? dy[(v * UNITS + u) * WINDOW + offset - u * STEP] : (V)0.0f;
        for (int p = LENGTH - offset; p <= min(WINDOW, LENGTH); p++)
            sum += length == (float)p ? dy[(v * UNITS + UNITS - 1) * WINDOW + offset - LENGTH + p] : (V)0.0f;
        GIVE(dx, i, sum);
    }
}

// Rotates each pair of adjacent values by the angle of its position.
// x, y (VARIABLES, UNITS, WIDTH)   angles (UNITS, WIDTH / 2, 2): cosine, sine
__kernel void RoPE(__global const V *x, __global const float2 *angles, __global V *y) {
    EACH(pair, COPIES * VARIABLES * UNITS * WIDTH / 2) {
        const float2 angle = angles[pair % (UNITS * WIDTH / 2)];
        const V a = x[2 * pair], b = x[2 * pair + 1];
        y[2 * pair] = a * angle.x - b * angle.y;
        y[2 * pair + 1] = a * angle.y + b * angle.x;
    }
}

// Rotates the gradient back by the same angle.
__kernel void CalcHiddenGradRoPE(__global const float2 *angles, __global const V *dy, __global V *dx) {
    EACH(pair, COPIES * VARIABLES * UNITS * WIDTH / 2) {
        const float2 angle = angles[pair % (UNITS * WIDTH / 2)];
        const V a = dy[2 * pair], b = dy[2 * pair + 1];
        GIVE(dx, 2 * pair, a * angle.x + b * angle.y);
        GIVE(dx, 2 * pair + 1, b * angle.x - a * angle.y);
    }
}
