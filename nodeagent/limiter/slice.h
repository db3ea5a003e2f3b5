/* The container's limits: a read-only file beside this library, which the agent updates in place.
 * gpuslice_agent/limits/budget.py writes the same layout. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "cuda_api.h"

#define MIB (1024ULL * 1024ULL)
enum { FILE_VERSION = 1, MAX_SHARES = 64 };

/* A share is the slice's part of one device, named by its position in the file. */
enum { NO_SHARE = -1 };

/* Deadlines are nanoseconds of the wall clock, and 0 for none. They lapse, so a dead agent holds nobody up. */
struct share {
    unsigned char uuid[16];
    _Atomic uint64_t limit_bytes;
    _Atomic uint64_t unseen_bytes; /* Use that the agent measures and no hook saw. */
    _Atomic uint64_t unseen_until;
    _Atomic uint64_t paused_until;
};

struct limits {
    uint64_t version, share_count;
    _Atomic uint64_t context_bytes;
    _Atomic uint64_t any_paused_until; /* The latest of the shares', so that a launch reads one word. */
    struct share shares[];
};

extern const struct limits *_Atomic loaded_limits;
const struct limits *load_limits(void);

/* If the file is unusable there are no shares, so nothing can be allocated. */
static inline const struct limits *limits(void)
{
    const struct limits *loaded = atomic_load_explicit(&loaded_limits, memory_order_acquire);
    return __builtin_expect(loaded != NULL, 1) ? loaded : load_limits();
}

int share_with_uuid(const void *uuid);

/* Out of memory if the device is not the slice's, and the driver's own error if it is no device. */
CUresult share_of(CUdevice device, int *share);

/* Whether a place is on a device, and then which. */
bool is_on_device(const CUmemLocation *location, CUdevice *device);

bool is_ahead(uint64_t deadline);
int open_beside_library(const char *name, int flags);
void warn(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Sizes saturate, so that an absurd request is refused and does not wrap round to a small one. */
static inline uint64_t plus(uint64_t a, uint64_t b) { return a + b < a ? UINT64_MAX : a + b; }
static inline uint64_t minus(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }
static inline uint64_t times(uint64_t a, uint64_t b) { return b && a > UINT64_MAX / b ? UINT64_MAX : a * b; }
static inline uint64_t round_up(uint64_t bytes, uint64_t step) { return plus(bytes, step - 1) / step * step; }
