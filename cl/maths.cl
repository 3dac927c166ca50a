// Elementary functions of a type T, which is V and then P. They are polynomials, accurate to about 5e-7, because the
// runtimes' built-ins are calls that cost several times as much. All of them propagate NaN.

#define FUNCTION static inline __attribute__((overloadable, always_inline))
// Adding it rounds a float below 2^22 to an integer and leaves that integer in the low bits.
#define ROUNDER 12582912.0f

FUNCTION T larger(const T a, const T b) { return a < b ? b : a; }
FUNCTION T smaller(const T a, const T b) { return a > b ? b : a; }

#if NATIVE_MATHS
// NVIDIA documents its special function units as accurate to about 4e-7 on these ranges.
FUNCTION T bounded_exp(const T x) { return native_exp2(x * M_LOG2E_F); }
FUNCTION T reciprocal(const T x) { return native_recip(x); }
FUNCTION T softplus(const T x) { return native_log2(1.0f + bounded_exp(-fabs(x))) * M_LN2_F + fmax(x, 0.0f); }
FUNCTION T sine(const T turns) { return native_sin((turns - rint(turns)) * (2.0f * M_PI_F)); }
#else
// e^x for x <= 88.
FUNCTION T bounded_exp(const T x) {
    const T power = larger(x, (T)-87.0f), shifted = power * M_LOG2E_F + ROUNDER;
    const T r = power * M_LOG2E_F - (shifted - ROUNDER);
    const T p = (((0.00133813025f * r + 0.00966636852f) * r + 0.0555038101f) * r + 0.24022349f) * r + 0.693147181f;
    return (p * r + 1.0f) * FROM_BITS((TO_BITS(shifted) << 23) + 0x3f800000u);
}

FUNCTION T reciprocal(const T x) { return 1.0f / x; }

FUNCTION T softplus(const T x) {
    const T e = bounded_exp(-fabs(x)), e2 = e * e;
    const T low = (-0.244747742f * e + 0.332719284f) * e2 + (-0.499971745f * e + 0.999999781f);
    const T high = (-0.00837115255f * e + 0.0434938998f) * e2 + (-0.106850029f * e + 0.176874767f);
    return (high * (e2 * e2) + low) * e + larger(x, (T)0.0f);
}

// sin(2 pi turns); a cosine is a quarter turn more.
FUNCTION T sine(const T turns) {
    const T fraction = turns - ((turns + ROUNDER) - ROUNDER);
    const T r = larger(smaller(fraction, 0.5f - fraction), -0.5f - fraction), s = r * r;
    return ((((39.7598271f * s - 76.5811726f) * s + 81.6024764f) * s - 41.3416806f) * s + 6.28318528f) * r;
}
#endif

FUNCTION T exponent(const T x) { return bounded_exp(smaller(x, (T)88.0f)); }
FUNCTION T sigmoid(const T x) { return reciprocal(1.0f + bounded_exp(smaller(-x, (T)80.0f))); }

FUNCTION T activate(const T x, const int kind) {
    switch (kind) {
    case TANH: return 2.0f * sigmoid(2.0f * x) - 1.0f;
    case SIGMOID: return sigmoid(x);
    case LRELU: return x < 0.0f ? 0.01f * x : x;
    case SOFTPLUS: return softplus(x);
    case GELU: return x * sigmoid(1.702f * x);
    case MINUS_SOFTPLUS: return -softplus(x);
    case ELU: return x < 0.0f ? exponent(x) - 1.0f : x;
    default: return x;
    }
}

// The derivative of an activation, from its output; GELU's is from its input.
FUNCTION T slope(const T y, const int kind) {
    switch (kind) {
    case TANH: return 1.0f - y * y;
    case SIGMOID: return y * (1.0f - y);
    case LRELU: return y < 0.0f ? (T)0.01f : (T)1.0f;
    case SOFTPLUS: return 1.0f - bounded_exp(-y);
    case GELU: {
        const T s = sigmoid(1.702f * y);
        return s + 1.702f * y * s * (1.0f - s);
    }
    case MINUS_SOFTPLUS: return bounded_exp(y) - 1.0f;
    case ELU: return y < 0.0f ? y + 1.0f : (T)1.0f;
    default: return (T)1.0f;
    }
}
