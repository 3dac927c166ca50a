// The cosine embedding of quantile fractions. Angles are in turns.

// y = cos(2 pi x)   x, y (size)
__kernel void FQF_Cosine(__global const P *x, __global P *y, const int size, const int copies) {
    MAP(P, y, i, PACKS(copies * size), sine(x[i] + 0.25f));
}

__kernel void FQF_CosineGradient(__global const P *x, __global const P *dy, __global P *dx, const int size, const int copies) {
    MAP(P, dx, i, PACKS(copies * size), -2.0f * M_PI_F * dy[i] * sine(x[i]));
}
