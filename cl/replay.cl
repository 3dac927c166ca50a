// Replays one stage of a recorded plan, so that hundreds of kernels cost one launch and a tile stays in cache.
//
// `script` starts with the tile stride and the work-group stride of each of the SLOTS buffers. Then come the
// calls: an opcode; four bytes with the call's length, its first warp, its number of warps and whether a barrier
// follows it; and one word per argument. An unknown opcode is a no-op. A pointer is slot << 27 | offset.
// The engine defines BUFFERS (the buffers as parameters), SET_BASES (their addresses for this tile), CALLS (a case for
// each kernel) and GROUP_SIZE (that attribute, or nothing).

#define STRIDES(slot) (tile * (size_t)script[2 * slot] + get_group_id(0) * (size_t)script[2 * slot + 1])
#define POINTER(word) (base[call[word] >> 27] + (call[word] & 0x7ffffff))

__kernel __attribute__((GROUP_SIZE vec_type_hint(P)))
void Replay(__global const uint *script, const int first, const int last, const int tiles, const int batch,
            const int groups, __global ulong *ticks BUFFERS) {
#if WORKERS == 1
#define BARRIER
#define TILE_WORKERS
#define BATCH_WORKERS
    __global float *base[SLOTS];
#else
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define TILE_WORKERS worker, worker_count,
// Each whole-batch call starts offset another warp, so that small ones run concurrently.
#define BATCH_WORKERS ((uint)get_global_id(0) + 32u * 37u * offset) % (uint)get_global_size(0), get_global_size(0),
    __global float *__local base[SLOTS];
#endif
    for (int tile = get_group_id(0); tile < tiles; tile += get_num_groups(0)) {
        if (get_local_id(0) == 0) { SET_BASES }
        BARRIER;
        for (int offset = first; offset < last;) {
            __global const uint *call = script + offset;
            const uint header = call[1];
            const int worker = (get_local_id(0) + WORKERS - 32 * (header >> 8 & 255)) % WORKERS;
            const int worker_count = min(32 * (int)(header >> 16 & 255), WORKERS);
            offset += header & 255;
#ifdef CLOCK
            ulong start_time, end_time;
            CLOCK(start_time);
#endif
            if (worker < worker_count) switch (call[0]) { CALLS }
#ifdef CLOCK
            BARRIER;
            CLOCK(end_time);
            if (get_global_id(0) == 0) ticks[call - script] += end_time - start_time;
#else
            if (header >> 24) BARRIER;
#endif
        }
    }
}
