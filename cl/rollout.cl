// The outcome of an action on later bars. This restates trajectory/orders/fills.py, and a test holds the two equal.
//
// A position opens at the first bar's open and is held until its TP or SL fills. Distances are in points.
//   action (6)   bars (bar_count, 6): gap from the last close, high, low and close less the open, spread, tie breaker
//   gain (1): each bar's favourable move of the Bid, discounted, previous_close the spread; 0 if a level is too near
//   stopped (1): gamma^n if a level fills in bar n, else 0
//   open_discount (1): gamma^bar_count if the position is still open at the end, else 0

#define TOLERANCE 1e-3f
#define TICKS(distance) (floor((distance) / tick + 0.5f) * tick)

__kernel void CheckAction(__global const V *action, __global const V *bars, __global V *gain, __global V *stopped,
                          __global V *open_discount, const float max_tp, const float max_sl, const float tick,
                          const float stops_level, const float gamma, const int bar_count) {
    EACH(copy, COPIES) {
        __global const V *a = action + 6 * copy;
        const V side = a[0] > a[3] ? (V)1.0f : (V)-1.0f, min_distance = max(stops_level, 1.0f) + bars[4] + TOLERANCE;
        const V tp = TICKS((side > 0.0f ? a[1] : a[4]) * max_tp), sl = TICKS((side > 0.0f ? a[2] : a[5]) * max_sl);
        V weight = tp > 2.0f * min_distance && sl > min_distance ? (V)1.0f : (V)0.0f, previous_close = 0.0f, sum = 0.0f, ended = 0.0f;
        LONG_LOOP for (int n = 0; n < bar_count; n++) {
            __global const V *bar = bars + 6 * n;
            // A buy paid its spread on entry; a sell is watched on this bar's ask.
            const V spread = side > 0.0f ? bars[4] : bar[4], win = spread + tp, lose = spread - sl;
            const V open = n ? previous_close + side * bar[0] : previous_close, close = open + side * bar[3];
            const V best = open + (side > 0.0f ? bar[1] : -bar[2]), worst = open + (side > 0.0f ? bar[2] : -bar[1]);
            const V walk_probability = (open - lose) / (win - lose), span = (win - lose) / larger(bar[1] - bar[2], (V)TOLERANCE);
            const V tp_probability = walk_probability * (1.0f - 2.0f * (1.0f - walk_probability) * span * span * span);
            V end = best >= win - TOLERANCE ? win : close;
            end = worst <= lose + TOLERANCE && (bar[5] >= tp_probability || best < win - TOLERANCE) ? lose : end;
            end = open >= win - TOLERANCE ? (GAP_AT_OPEN ? open : win) : open <= lose + TOLERANCE ? (GAP_AT_OPEN ? open : lose) : end;
            sum += weight * (end - previous_close);
            const V filled_now = best >= win - TOLERANCE || worst <= lose + TOLERANCE ? weight : (V)0.0f;
            ended += filled_now;
            weight = (weight - filled_now) * gamma;
            previous_close = close;
        }
        gain[copy] = sum;
        stopped[copy] = ended;
        open_discount[copy] = weight;
    }
}

// An action (6) as the evaluators read it: (n, n t, n s, |n|, |n| t, |n| s). n is the net position, and t and s are
// the logarithms of that side's TP and SL over half their range. An outcome is nearly linear in these.
#define SIDE_VALUE(x, i) (net > 0.0f ? x[6 * copy + (i)] : x[6 * copy + 3 + (i)])
#define LEVEL(i) ((i) ? log(2.0f * SIDE_VALUE(x, i) + 2e-3f) : (V)1.0f)

__kernel void ActionView(__global const V *x, __global V *y) {
    EACH(item, COPIES * 3) {
        const int copy = item / 3, i = item % 3;
        const V net = x[6 * copy] - x[6 * copy + 3], level = LEVEL(i);
        y[6 * copy + i] = net * level;
        y[6 * copy + 3 + i] = fabs(net) * level;
    }
}

__kernel void ActionViewGrad(__global const V *x, __global const V *dy, __global V *dx) {
    EACH(copy, COPIES) {
        const V net = x[6 * copy] - x[6 * copy + 3], side = net > 0.0f ? (V)1.0f : (V)-1.0f;
        V derivative = 0.0f;
        UNROLL for (int i = 0; i < 3; i++) {
            const V combined = dy[6 * copy + i] + side * dy[6 * copy + 3 + i], level = combined * net / (SIDE_VALUE(x, i) + 1e-3f);
            derivative += combined * LEVEL(i);
            if (i) GIVE(dx, 6 * copy + i, net > 0.0f ? level : (V)0.0f);
            if (i) GIVE(dx, 6 * copy + 3 + i, net > 0.0f ? (V)0.0f : level);
        }
        GIVE(dx, 6 * copy, derivative);
        GIVE(dx, 6 * copy + 3, -derivative);
    }
}
