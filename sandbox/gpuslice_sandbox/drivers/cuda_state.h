/* What the parts of the simulated libcuda.so.1 share. It only keeps books of memory and time. */
#pragma once

#include "cuda_api.h"
#include "usage.h"

#pragma GCC visibility push(hidden)

#define CONTEXT_BYTES (256 * MIB)
#define HOST (-1) /* In place of a device. */

struct CUctx_st {
    CUdevice device;
    bool active;
    int retained;
};

struct CUgraph_st {
    CUdevice device;
    uint64_t work_ns, bytes;
};

struct CUstream_st {
    CUcontext context;
    CUgraph capture;
};

/* Holds the process's one lock until the end of the block. */
#define LOCKED __attribute__((cleanup(unlock))) int locked = lock()
int lock(void);
void unlock(int *locked);

/* Declares `context`, or returns if the thread has none. */
#define IN_CONTEXT                        \
    CUcontext context = current_context(); \
    if (!context)                         \
    return CUDA_ERROR_INVALID_CONTEXT

CUcontext current_context(void);
const struct card *card_of(CUdevice device);

/* Stream 0 is the legacy stream, except to a _ptsz function, which passes it through `per_thread`. */
CUstream stream_of(CUstream handle);
static inline CUstream per_thread(CUstream handle) { return handle ? handle : CU_STREAM_PER_THREAD; }

static inline uint64_t round_up(uint64_t bytes, uint64_t step) { return (bytes + step - 1) / step * step; }

CUresult allocate_in_context(uint64_t bytes, CUdeviceptr *pointer);
void free_all_of(CUcontext context);
void shrink_pools(void);
CUresult back_graph(CUgraph graph);

#pragma GCC visibility pop
