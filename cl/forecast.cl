// The input kernels of a forecaster: the range of a series, and tokens with calendar features.

// extremes = (minimum, maximum) of x (size).
__kernel void WindowRange(__global const V *x, __global V *extremes, const int size) {
    EACH(only, 1) {
        V minimum = x[0], maximum = x[0];
        LONG_LOOP for (int i = 1; i < size; i++) minimum = smaller(minimum, x[i]), maximum = larger(maximum, x[i]);
        extremes[0] = minimum, extremes[1] = maximum;
    }
}

// Among tied values the first receives the gradient.
__kernel void WindowRangeGrad(__global const V *x, __global const V *extremes, __global const V *dextremes, __global V *dx,
                              const int size) {
    EACH(only, 1) {
        V low = dextremes[0], high = dextremes[1];
        for (int i = 0; i < size; i++) {
            const V as_low = x[i] == extremes[0] ? low : (V)0.0f, as_high = x[i] == extremes[1] ? high : (V)0.0f;
            GIVE(dx, i, as_low + as_high);
            low -= as_low, high -= as_high;
        }
    }
}

// The Gregorian date of a Unix time. Years are counted from 1 March 1600, which puts each leap day last.
static inline void convert_to_date(const VU time, VU *year, VU *month, VU *day) {
    const VU quarters = 4u * (time / 86400u + 135080u) + 3u, within = quarters % 146097u | 3u;
    const VU of_year = within % 1461u / 4u, from_march = (5u * of_year + 2u) / 153u;
    *year = 1600u + 100u * (quarters / 146097u) + within / 1461u + from_march / 10u;
    *month = (from_march + 2u) % 12u + 1u;
    *day = of_year - (153u * from_march + 2u) / 5u + 1u;
}

// The sines, then the cosines, of pi 2^j (value - 1) / period for j < count.
#define CALENDAR_FIELD(value, period, count)                                                 \
    for (int j = 0; j < count; j++) {                                                        \
        const VU phase = (((value) + (2u * period - 1u)) << (uint)j) % (2u * period);        \
        code[j] += sine(TO_FLOAT(phase) * (0.5f / period));                                  \
        code[count + j] += sine(TO_FLOAT(phase) * (0.5f / period) + 0.25f);                  \
    }                                                                                        \
    code += 2 * count
#define HALF_TOKEN 56

// A past step's token is scale x[t] + shift and a future one's is (task, task). Its second half gets the calendar.
// x (PAST)   time (STEPS) in Unix seconds   scale, shift (112)   task (56)   y (STEPS, 112)
__kernel void CalendarTokens(__global const V *x, __global const VU *time, __global const float *scale,
                             __global const float *shift, __global const float *task, __global V *y) {
    VU current_year, year, month, day;
    convert_to_date(time[PAST - 1], &current_year, &month, &day);
    EACH(t, STEPS) {
        __global V *code = y + t * 2 * HALF_TOKEN;
        LONG_LOOP for (int c = 0; c < 2 * HALF_TOKEN; c++) code[c] = t < PAST ? scale[c] * x[t] + shift[c] : (V)task[c % HALF_TOKEN];
        code += HALF_TOKEN;
        convert_to_date(time[t], &year, &month, &day);
        CALENDAR_FIELD(time[t] / 60u % 60u, 60u, 4);
        CALENDAR_FIELD(time[t] / 3600u % 24u, 24u, 6);
        CALENDAR_FIELD(min(current_year - min(year, current_year), (VU)10u), 10u, 4);
        CALENDAR_FIELD(month, 12u, 4);
        CALENDAR_FIELD(day, 31u, 6);
        CALENDAR_FIELD((time[t] / 86400u + 3u) % 7u + 1u, 7u, 4);
    }
}

__kernel void CalendarTokensGrad(__global const V *x, __global const float *scale, __global const V *dy, __global V *dx,
                                 __global float *dscale, __global float *dshift, __global float *dtask) {
    EACH(t, NEEDED(dx) * PAST) {
        V sum = 0.0f;
        LONG_LOOP for (int c = 0; c < 2 * HALF_TOKEN; c++) sum += scale[c] * dy[t * 2 * HALF_TOKEN + c];
        GIVE(dx, t, sum);
    }
    EACH(c, NEEDED(dscale) * 2 * HALF_TOKEN) {
        V product_sum = 0.0f, sum = 0.0f;
        LONG_LOOP for (int t = 0; t < PAST; t++) {
            product_sum += dy[t * 2 * HALF_TOKEN + c] * x[t];
            sum += dy[t * 2 * HALF_TOKEN + c];
        }
        dscale[c] += total(product_sum);
        dshift[c] += total(sum);
    }
    EACH(c, NEEDED(dtask) * HALF_TOKEN) {
        V sum = 0.0f;
        LONG_LOOP for (int part = 2 * PAST; part < 2 * STEPS; part++) sum += dy[part * HALF_TOKEN + c];
        dtask[c] += total(sum);
    }
}
