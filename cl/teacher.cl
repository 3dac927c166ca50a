// The hindsight teacher: the trade that would have caught the first clear swing of the bars ahead.
//
// The swing leads to the earlier of the highest and the lowest close. It is clear if the later extreme is less than
// half as far and within the stop's range, or if the other extreme is the first bar. If it is not, the result is that
// for the bars before it. One pass suffices: it stores with each extreme the result that preceded it.

typedef struct { V side, gain, loss; } Swing;

static inline __attribute__((always_inline)) void select_swing(Swing *to, const Swing *from, const V condition_mask) {
    to->side = condition_mask > 0.0f ? from->side : to->side;
    to->gain = condition_mask > 0.0f ? from->gain : to->gain;
    to->loss = condition_mask > 0.0f ? from->loss : to->loss;
}

#define IF(condition) ((condition) ? (V)1.0f : (V)0.0f)

// y (6): a full position, with the swing's best gain as its TP and its worst loss as its SL; the other side gets
// the two exchanged. All is 0 unless the gain exceeds `cost`. Distances are in points from the first open.
// bars (BARS or more, 6) as CheckAction reads them   cost (1)   Index 0 is the buy and 1 the sell.
__kernel void Teacher(__global const V *bars, __global const V *cost, __global V *y, const float max_tp, const float max_sl) {
    EACH(item, 1) {
        const Swing none = {0.0f, 0.0f, 0.0f};
        Swing result = none, running[2] = {none, none}, ended[2] = {none, none}, before[2] = {none, none};
        V close = -bars[0], extreme[2] = {-MAXFLOAT, -MAXFLOAT}, extreme_index[2] = {0.0f, 0.0f}, worst[2] = {0.0f, 0.0f};
        for (int n = 0; n < BARS; n++) {
            const V open = close + bars[6 * n], reach[2] = {open + bars[6 * n + 1], -(open + bars[6 * n + 2])};
            close = open + bars[6 * n + 3];
            UNROLL for (int s = 0; s < 2; s++) {
                const V side = 1.0f - 2.0f * s, is_extreme = IF(side * close > extreme[s]);
                worst[s] = larger(worst[s], reach[1 - s]);
                const Swing longer = {side, larger(running[s].gain, reach[s]), worst[s]};
                select_swing(running + s, &longer, IF(worst[s] < max_sl));
                select_swing(ended + s, running + s, is_extreme);
                select_swing(before + s, &result, is_extreme);
                extreme_index[s] = is_extreme > 0.0f ? (V)(float)n : extreme_index[s];
                extreme[s] = larger(extreme[s], side * close);
            }
            UNROLL for (int s = 0; s < 2; s++) {
                const V is_earlier = IF(extreme_index[s] < extreme_index[1 - s]), is_clear = IF(extreme[1 - s] < smaller(0.5f * extreme[s], (V)max_sl));
                select_swing(&result, before + s, is_earlier);
                select_swing(&result, ended + s, is_earlier * is_clear);
            }
            UNROLL for (int s = 0; s < 2; s++)
                select_swing(&result, ended + s, IF(extreme_index[1 - s] == 0.0f && (extreme_index[s] > 0.0f || extreme[s] > 0.0f)));
        }
        const V is_profitable = IF(result.gain > *cost), tp = is_profitable * smaller(result.gain / max_tp, (V)1.0f);
        const V sl = is_profitable * larger(result.loss / max_sl, (V)0.01f);
        UNROLL for (int s = 0; s < 2; s++) {
            const V is_active_side = IF(result.side == 1.0f - 2.0f * s);
            y[3 * s] = is_profitable * is_active_side;
            y[3 * s + 1] = is_active_side > 0.0f ? tp : sl;
            y[3 * s + 2] = is_active_side > 0.0f ? sl : tp;
        }
    }
}
