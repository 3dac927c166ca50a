// Random numbers as a hash of the seed random[0], the step random[1], the call, the sample and the element, so that
// they depend on neither the device nor the lanes.

// Two rounds of multiply and xor-shift, with MurmurHash3's finaliser constants.
static inline VU mix_bits(VU x) {
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
}

#define SAMPLE_KEYS mix_bits(mix_bits(mix_bits(mix_bits((VU)random[0]) + random[1]) + (uint)stream) + samples(tile, batch))
#define BITS(element) mix_bits(key + (uint)(element) * 0x9e3779b9u)
#define UNIFORM(element) ((TO_FLOAT(BITS(element) >> 9) + 0.5f) * 0x1p-23f)

// y (size) uniform on (0, 1).
__kernel void RandomUniform(__global const uint *random, __global V *y, const int size, const int copies,
                            const int stream, const int tile, const int batch) {
    const VU key = SAMPLE_KEYS;
    EACH(i, copies * size) y[i] = UNIFORM(i);
}

// y (size) standard normal, by the Box-Muller transform.
__kernel void RandomNormal(__global const uint *random, __global V *y, const int size, const int copies,
                           const int stream, const int tile, const int batch) {
    const VU key = SAMPLE_KEYS;
    EACH(pair, CEIL(copies * size, 2)) {
        const V radius = sqrt(-2.0f * log(UNIFORM(2 * pair))), turns = UNIFORM(2 * pair + 1);
        y[2 * pair] = radius * sine(turns);
        if (2 * pair + 1 < copies * size) y[2 * pair + 1] = radius * sine(turns + 0.25f);
    }
}

__kernel void NextStep(__global uint *random) {
    ACROSS(item, 1) random[1]++;
}
