// Weight updates. All run once for the whole batch, on flat ranges whose sizes are multiples of PACK.

// gradient += the work-groups' sums, which are `stride` floats apart. The order is fixed, so the result is deterministic.
// The vectors marked in `clears` are zeroed; every run overwrites the others.
__kernel void SumGradients(__global P *sums, __global const int *clears, __global P *gradient, const int size,
                           const int groups, const int stride) {
    ACROSS(i, size / PACK) {
        P sum = 0.0f;
        DEEP_LOOP for (int g = 0; g < groups; g++) sum += sums[g * (size_t)(stride / PACK) + i];
        if (clears[i]) for (int g = 0; g < groups; g++) sums[g * (size_t)(stride / PACK) + i] = 0.0f;
        gradient[i] += sum;
    }
}

// A CPU needs several independent sums to hide the latency of an addition.
#if WORKERS == 1
typedef float16 Squares;
#define FOLD_SQUARES(sum) ((sum.lo.lo + sum.lo.hi) + (sum.hi.lo + sum.hi.hi))
#else
typedef float4 Squares;
#define FOLD_SQUARES(sum) sum
#endif

// squares[PARTS] = sums of squares over chunks of the gradient.
__kernel void SquareGradient(__global const Squares *gradient, __global float *squares, const int size) {
    ACROSS(part, PARTS) {
        const int count = size / (int)(sizeof(Squares) / 4), chunk_size = CEIL(count, PARTS), end = min(count, (part + 1) * chunk_size);
        Squares sums = 0.0f;
        _Pragma("unroll 8") for (int i = part * chunk_size; i < end; i++) sums += gradient[i] * gradient[i];
        const float4 sum = FOLD_SQUARES(sums);
        squares[part] = (sum.x + sum.y) + (sum.z + sum.w);
    }
}

// scale = the factor that clips the gradient's norm to max_norm, or 0 if it is not finite. Increments the step counts.
__kernel void ClipGradient(__global const float4 *squares, __global const int *layers, __global uint *steps,
                           __global float *scale, const int count, const float max_norm) {
    ACROSS(item, 1) {
        float4 sum = 0.0f;
        _Pragma("unroll 8") for (int i = 0; i < PARTS / 4; i++) sum += squares[i];
        const float norm = sqrt((sum.x + sum.y) + (sum.z + sum.w));
        *scale = !isfinite(norm) ? 0.0f : norm > max_norm ? max_norm / norm : 1.0f;
        for (int i = 0; i < count; i++) steps[layers[i]] += isfinite(norm);
    }
}

// Adam with b1 = 0.9, b2 = 0.999, bias correction and epsilon 1e-8.
__kernel void UpdateWeightsAdam(__global P *w, __global P *m, __global P *v, __global P *gradient,
                                __global const uint *step, __global const float *scale, __global const float *rate,
                                const int size) {
    const float step_size = *rate / -expm1(*step * -0.105360516f), correction = rsqrt(-expm1(*step * -0.00100050033f));
    ACROSS(i, size / PACK) {
        if (*scale > 0.0f) {
            const P g = gradient[i] * *scale, first = 0.9f * m[i] + 0.1f * g, second = 0.999f * v[i] + 0.001f * g * g;
            m[i] = first;
            v[i] = second;
            w[i] -= step_size * first / (sqrt(second) * correction + 1e-8f);
        }
        gradient[i] = 0.0f;
    }
}

// SGD with momentum 0.9; m is the last step.
__kernel void UpdateWeightsMomentum(__global P *w, __global P *m, __global P *gradient, __global const float *scale,
                                    __global const float *rate, const int size) {
    ACROSS(i, size / PACK) {
        if (*scale > 0.0f) {
            m[i] = 0.9f * m[i] - *rate * *scale * gradient[i];
            w[i] += m[i];
        }
        gradient[i] = 0.0f;
    }
}

// w = tau * source + (1 - tau) * w
__kernel void SoftUpdate(__global P *w, __global const P *source, const float tau, const int size) {
    ACROSS(i, size / PACK) w[i] = tau * source[i] + (1.0f - tau) * w[i];
}
