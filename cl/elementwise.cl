// Elementwise arithmetic, and losses. Tensors are (size) unless a kernel says otherwise.

enum { MULTIPLY, DIVIDE, ADD, MAXIMUM, GREATER };

// y = activate(x)
__kernel void Activation(__global const P *x, __global P *y, const int size, const int copies) {
    MAP(P, y, i, PACKS(copies * size), activate(x[i], ACTIVATION));
}

// `saved` is the activation's output, or GELU's input.
__kernel void DeActivation(__global const P *saved, __global const P *dy, __global P *dx, const int size,
                           const int copies) {
    MAP(P, dx, i, PACKS(copies * size), dy[i] * slope(saved[i], ACTIVATION));
}

// y = scale * x + shift
__kernel void Affine(__global const P *x, __global P *y, const float scale, const float shift, const int size,
                     const int copies) {
    MAP(P, y, i, PACKS(copies * size), scale * x[i] + shift);
}

__kernel void AffineGrad(__global const P *dy, __global P *dx, const float scale, const int size, const int copies) {
    MAP(P, dx, i, PACKS(copies * size), scale * dy[i]);
}

static inline P combine(const P a, const P b, const int operation) {
    if (operation == GREATER) return a > b ? (P)1.0f : (P)0.0f;
    return operation == MULTIPLY ? a * b : operation == DIVIDE ? a / b : operation == ADD ? a + b : larger(a, b);
}

// y = a HOW b
__kernel void Combine(__global const P *a, __global const P *b, __global P *y, const int size, const int copies) {
    MAP(P, y, i, PACKS(copies * size), combine(a[i], b[i], HOW));
}

// A tie splits the gradient evenly, so that the gradient of abs is 0 at 0.
#define MAXIMUM_DERIVATIVE(p, q) (p[i] > q[i] ? (P)1.0f : p[i] < q[i] ? (P)0.0f : (P)0.5f)
__kernel void CombineGrad(__global const P *a, __global const P *b, __global const P *dy, __global P *da,
                          __global const P *da_saved, __global P *db, __global const P *db_saved, const int size,
                          const int copies) {
    MAP(P, da, i, PACKS(copies * size),
        SLOPED(da, i, dy[i] * (HOW == MULTIPLY ? b[i] : HOW == DIVIDE ? 1.0f / b[i] : MAXIMUM_DERIVATIVE(a, b))));
    MAP(P, db, i, PACKS(copies * size),
        SLOPED(db, i, dy[i] * (HOW == MULTIPLY ? a[i] : HOW == DIVIDE ? -a[i] / (b[i] * b[i]) : MAXIMUM_DERIVATIVE(b, a))));
}

// y = e^x
__kernel void Exponent(__global const P *x, __global P *y, const int size, const int copies) {
    MAP(P, y, i, PACKS(copies * size), exponent(x[i]));
}

__kernel void ExponentGrad(__global const P *y, __global const P *dy, __global P *dx, const int size, const int copies) {
    MAP(P, dx, i, PACKS(copies * size), dy[i] * y[i]);
}

// y = ln x
__kernel void Logarithm(__global const P *x, __global P *y, const int size, const int copies) {
    MAP(P, y, i, PACKS(copies * size), log(x[i]));
}

__kernel void LogarithmGrad(__global const P *x, __global const P *dy, __global P *dx, const int size, const int copies) {
    MAP(P, dx, i, PACKS(copies * size), dy[i] / x[i]);
}

// y = values, the same for every sample.
__kernel void Spread(__global const float *values, __global V *y, const int size) {
    EACH(i, size) y[i] = values[i];
}

__kernel void SpreadGrad(__global const V *dy, __global float *dvalues, const int size) {
    EACH(i, size) dvalues[i] += total(dy[i]);
}

// A loss is the mean over the batch of x, or with SQUARE of (x - target)^2. accumulator (1) sums each sample's loss.
__kernel void Loss(__global const V *x, __global const V *target, __global V *accumulator, const int size, const int copies) {
    EACH(item, 1) {
        V sum = 0.0f;
        DEEP_LOOP for (int i = 0; i < copies * size; i++) sum += SQUARE ? (x[i] - target[i]) * (x[i] - target[i]) : x[i];
        *accumulator += sum / (float)(copies * size);
    }
}

__kernel void CalcOutputGradient(__global const V *x, __global const V *target, __global const V *sample_weights, __global V *dx,
                                 const float weight, const int size, const int copies, const int tile, const int batch) {
    const V scale = (WEIGHTED ? *sample_weights : (V)1.0f) * filled(tile, batch) * (weight / ((float)batch * copies * size));
    EACH(i, copies * size) GIVE(dx, i, SQUARE ? 2.0f * scale * (x[i] - target[i]) : scale);
}
