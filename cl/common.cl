// The types and macros that every kernel uses.
//
// A batch is split into tiles of LANES samples, and one work-group runs a tile. A tensor is stored [element][lane],
// so a V is one element of all the tile's samples and no kernel has to shuffle lanes. A work-group has WORKERS
// work-items: one on a CPU, where V fills a vector register, and hundreds on a GPU.
//
// Kernels follow these rules, which the engine relies on:
// - Upper-case sizes are build constants. Inputs are const. There is no barrier inside a kernel.
// - `dx` is the gradient of the loss by `x`. It is written through GIVE, or added to if `x` is a weight.
// - The engine fills in arguments named tile, batch, groups, stride, stream and copies, and by default
//   fresh (engine/gradient_buffers.py) and NAME_saved (below).
// - In a kernel with the constant ALONG, an R is that many adjacent values. It is more than one V only for a single
//   sample on a CPU, which has no lanes to fill its vectors with.
// - A tensor may hold several copies, one after another. A kernel that names neither COPIES nor copies is run once
//   for each.

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define CEIL(a, b) (((a) + (b) - 1) / (b))
#define UNROLL _Pragma("unroll")

#define PRAGMA_(text) _Pragma(#text)
#define PRAGMA(text) PRAGMA_(text)

// A GPU hides memory latency by unrolling until up to 80 floats are in flight; a CPU executes out of order instead.
// LOOP takes the floats that one iteration loads. DEEP_LOOP is for one or pair values, LONG_LOOP for more.
#define ROUNDS_OF(floats) (16 * (floats) <= 80 ? 16 : 8 * (floats) <= 80 ? 8 : 4 * (floats) <= 80 ? 4 : 2)
#if WORKERS == 1
#define LOOP(floats) _Pragma("unroll 1")
#define LONG_LOOP _Pragma("unroll 1")
#define DEEP_LOOP _Pragma("unroll 4")
#else
#define LOOP(floats) PRAGMA(unroll (ROUNDS_OF(floats)))
#define LONG_LOOP PRAGMA(unroll ROUNDS)
#define DEEP_LOOP _Pragma("unroll 16")
#endif

#if LANES == 1
typedef float V;
typedef uint VU;
#define AS_UINT as_uint
#define TO_FLOAT convert_float
#define LOAD_LANES(p) (*(p))
#else
typedef JOIN(float, LANES) V;
typedef JOIN(uint, LANES) VU;
#define AS_UINT JOIN(as_uint, LANES)
#define TO_FLOAT JOIN(convert_float, LANES)
#define LOAD_LANES(p) JOIN(vload, LANES)(0, p)
#endif

// Elementwise work uses vectors P of PACK floats, independently of LANES. Tensors are padded accordingly.
typedef JOIN(float, PACK) P;
#define PACKS(elements) CEIL((elements) * LANES, PACK)

// EACH distributes the items of one tile among the call's workers. ACROSS distributes items among all work-groups:
// such a kernel runs once for the whole batch, after every tile has finished the preceding calls.
// In a call with DISTRIBUTED, which needs a batch of one tile, EACH means ACROSS.
#if WORKERS == 1
#define WORKER_PARAMETERS
#define EACH_IN_TILE(i, n) for (int i = 0; i < (n); i++)
#define ACROSS(i, n) \
    for (int chunk_ = CEIL(n, (int)get_num_groups(0)), i = get_group_id(0) * chunk_, to_ = min((int)(n), i + chunk_); i < to_; i++)
enum { worker_ = 0, crew_ = 1 };
#else
#define WORKER_PARAMETERS const int worker_, const int crew_,
#define EACH_IN_TILE(i, n) _Pragma("unroll 1") for (int i = worker_; i < (n); i += crew_)
#define ACROSS EACH_IN_TILE
#endif
#define EACH EACH_IN_TILE

// Extracts the next coordinate, below `count`, from the item index `rest`. The first one extracted varies fastest.
#define COORDINATE(name, count) const uint name = rest % (count); rest /= (count)

// A GPU moves up to 16 contiguous bytes per worker at once, and coalesces the accesses of adjacent workers.
// WIDE is the number of values in such a unit, for rows of `size`. TAKE loads and PUT stores n values, aligned to n.
// PLACE is the c-th of the `block` indices that worker `own` covers in a row of `size`. On a CPU they are contiguous.
#if WORKERS == 1
#define WIDE(size) 1
#define MOVE(to, from, n, TO, FROM) UNROLL for (int n_ = 0; n_ < (n); n_++) (to)[n_] = (from)[n_]
#define PLACE(own, c, block, size, unit) ((own) * (block) + (c))
#else
#define WIDE(size) ((size) % (4 / LANES) == 0 ? 4 / LANES : (size) % 2 == 0 && LANES == 1 ? 2 : 1)
#define PLACE(own, c, block, size, unit) (((c) / (unit) * CEIL(size, block) + (own)) * (unit) + (c) % (unit))
#define MOVE(to, from, n, TO, FROM) JOIN(move_from, FROM)((TO float *)(to), (FROM const float *)(from), (n) * sizeof(*(from)) / 4)
static inline __attribute__((always_inline)) void move_from__global(float *to, __global const float *from, const int floats) {
    if (floats % 4 == 0) UNROLL for (int n = 0; n < floats; n += 4) {
        const float4 quad = *(__global const float4 *)(from + n);
        to[n] = quad.x, to[n + 1] = quad.y, to[n + 2] = quad.z, to[n + 3] = quad.w;
    } else if (floats == 2) {
        const float2 pair = *(__global const float2 *)from;
        to[0] = pair.x, to[1] = pair.y;
    } else *to = *from;
}
static inline __attribute__((always_inline)) void move_from__private(__global float *to, const float *from, const int floats) {
    if (floats % 4 == 0) UNROLL for (int n = 0; n < floats; n += 4)
        *(__global float4 *)(to + n) = (float4)(from[n], from[n + 1], from[n + 2], from[n + 3]);
    else if (floats == 2) *(__global float2 *)to = (float2)(from[0], from[1]);
    else *to = *from;
}
#endif
#define TAKE(to, from, n) MOVE(to, from, n, __private, __global)
#define PUT(to, from, n) MOVE(to, from, n, __global, __private)
#define INSIDE(at, size, block) ((size) % (block) == 0 || (at) < (size))

// MODE_name is 0 if the output `name` is unused, 1 if GIVE overwrites it and 2 if GIVE adds to it.
#define NEEDED(name) (MODE_##name != 0)
#define GIVE(name, at, value)                         \
    do {                                              \
        if (MODE_##name == 1) name[at] = (value);     \
        if (MODE_##name == 2) name[at] += (value);    \
    } while (0)

// The initial value of an accumulator that will be stored in the output `name`.
#define PRIOR(name, at) (MODE_##name == 2 ? name[at] : 0.0f)

// A kernel with an argument `name_saved` can apply the derivative of the activation SLOPE_name itself, which saves a
// call of DeActivation. Its accumulators start at OPENING and pass through CLOSED before they are stored.
#define OPENING(name, at) (SLOPE_##name == NONE ? PRIOR(name, at) : 0.0f)
#define SLOPED(name, at, value) (SLOPE_##name == NONE ? (value) : (value) * slope(name##_saved[at], SLOPE_##name))
#define CLOSED(name, at, sum) (SLOPE_##name == NONE ? (sum) : PRIOR(name, at) + SLOPED(name, at, sum))

// A GPU does not load past a store, so a loop that does both stalls in every iteration. These pair macros GIVE `value`
// for every i below n, loading several before storing them: MAP on all the call's workers, SWEEP on one worker.
// TURN starts adjacent workers at different offsets in their rows, to avoid cache bank conflicts.
#if WORKERS == 1
#define MAP(T, name, i, n, value) EACH(i, NEEDED(name) * (n)) GIVE(name, i, value)
#define SWEEP(name, i, n, at, value) DEEP_LOOP for (int i = 0; i < (n); i++) GIVE(name, at, value)
#define TURN(i, by, n) (i)
#else
#define PREFETCHED_LOOP(T, name, i, start, step, n, at, value, size)                                                      \
    _Pragma("unroll 1") for (int from_ = (start); from_ < NEEDED(name) * (n); from_ += (size) * (step)) {         \
        T loaded_[size];                                                                                             \
        UNROLL for (int b_ = 0; b_ < (size); b_++) {                                                              \
            const int i = from_ + b_ * (step) < (n) ? from_ + b_ * (step) : from_;                                \
            loaded_[b_] = MODE_##name == 2 ? name[at] + (value) : (value);                                           \
        }                                                                                                         \
        UNROLL for (int b_ = 0; b_ < (size); b_++) {                                                              \
            const int i = from_ + b_ * (step);                                                                    \
            if (i < (n)) name[at] = loaded_[b_];                                                                     \
        }                                                                                                         \
    }
#define MAP(T, name, i, n, value)                                    \
    if ((n) <= 2 * crew_) EACH(i, NEEDED(name) * (n)) GIVE(name, i, value); \
    else PREFETCHED_LOOP(T, name, i, worker_, crew_, n, i, value, 6)
#define SWEEP(name, i, n, at, value) PREFETCHED_LOOP(V, name, i, 0, 1, n, at, value, (n) < 32 / LANES ? (n) : 32 / LANES)
#define TURN(i, by, n) (((uint)(i) + (by)) % (n))
#endif

__constant uint LANE_INDICES[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

// The batch indices of a tile's lanes. Lanes past the batch's end repeat its last sample, so they stay finite.
VU samples(const int tile, const int batch) { return min(LOAD_LANES(LANE_INDICES) + (uint)(tile * LANES), (VU)(batch - 1)); }

// 1 in the lanes that hold a sample and 0 in those past the batch's end.
V filled(const int tile, const int batch) { return LOAD_LANES(LANE_INDICES) < (uint)(batch - tile * LANES) ? (V)1.0f : (V)0.0f; }

// The sum over a tile's samples.
float total(const V v) {
#if LANES == 1
    return v;
#elif LANES == 2
    return v.x + v.y;
#else
#if LANES == 4
    const float4 quad = v;
#elif LANES == 8
    const float4 quad = v.lo + v.hi;
#else
    const float4 quad = (v.lo.lo + v.lo.hi) + (v.hi.lo + v.hi.hi);
#endif
    return (quad.x + quad.z) + (quad.y + quad.w);
#endif
}

#if WORKERS == 1
// The PACK floats of `row` from `first`, a multiple of PACK, on. Those after `size` are 0.
static inline __attribute__((always_inline)) P load_row_vector(__global const float *row, const int first, const int size) {
    if (size % PACK == 0 || first + PACK <= size) return JOIN(vload, PACK)(0, row + first);
    P tail = 0.0f;
    UNROLL for (int n = 0; n < PACK; n++) if (n < size % PACK) ((float *)&tail)[n] = row[first + n];
    return tail;
}

static inline float8 add_pairs(const float8 a, const float8 b) {
    return (float8)(a.s02, b.s02, a.s46, b.s46) + (float8)(a.s13, b.s13, a.s57, b.s57);
}

// The sums of the components of four vectors.
static inline float4 reduce_vectors(const P a, const P b, const P c, const P d) {
#if PACK == 8
    const float8 sums = add_pairs(add_pairs(a, b), add_pairs(c, d));
#else
    const float8 sums = add_pairs(add_pairs(a.lo + a.hi, b.lo + b.hi), add_pairs(c.lo + c.hi, d.lo + d.hi));
#endif
    return sums.lo + sums.hi;
}
#endif

// ENUM_ACTIVATION
enum { NONE = -1, TANH, SIGMOID, LRELU, SOFTPLUS, GELU, MINUS_SOFTPLUS, ELU };
