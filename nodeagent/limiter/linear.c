/* Plain, pitched and managed memory. */
#include "driver.h"
#include "ledger.h"
#include "pools.h"
#include "records.h"

enum { ALIGNMENT = 512 };

/* The driver gives large allocations whole pages of 2 MiB, and packs small ones into shared pages. */
static uint64_t cost(uint64_t bytes) { return round_up(bytes, bytes > MIB ? 2 * MIB : ALIGNMENT); }

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes)
{
    struct record *record;
    CUresult status = record_open_here(&record, cost(bytes));
    if (status != CUDA_SUCCESS)
        return status;
    status = driver()->cuMemAlloc_v2(pointer, bytes);
    return record_file(record, status, POINTER, status ? 0 : *pointer);
}

/* Charged in full, since all of it may move to the device without another call. */
CUresult cuMemAllocManaged(CUdeviceptr *pointer, size_t bytes, unsigned flags)
{
    struct record *record;
    CUresult status = record_open_here(&record, cost(bytes));
    if (status != CUDA_SUCCESS)
        return status;
    status = driver()->cuMemAllocManaged(pointer, bytes, flags);
    return record_file(record, status, POINTER, status ? 0 : *pointer);
}

/* The driver chooses the pitch. We charge the usual one first, and the rest if it chose a wider. */
CUresult cuMemAllocPitch_v2(CUdeviceptr *pointer, size_t *pitch, size_t width, size_t height, unsigned element_bytes)
{
    struct record *record;
    CUresult status = record_open_here(&record, cost(times(round_up(width, ALIGNMENT), height)));
    if (status != CUDA_SUCCESS)
        return status;
    status = driver()->cuMemAllocPitch_v2(pointer, pitch, width, height, element_bytes);
    uint64_t rest = status ? 0 : minus(cost(times(*pitch, height)), record->charged);
    if (ledger_take(record->share, rest)) {
        record->charged += rest;
    } else {
        driver()->cuMemFree_v2(*pointer);
        status = CUDA_ERROR_OUT_OF_MEMORY;
    }
    return record_file(record, status, POINTER, status ? 0 : *pointer);
}

/* Also frees pointers from pools, and those that we never saw. */
CUresult cuMemFree_v2(CUdeviceptr pointer)
{
    struct record *record = record_find(POINTER, pointer);
    bool from_pool = !record || !record->charged;
    CUresult status = record_release(record, driver()->cuMemFree_v2(pointer));
    return from_pool ? pools_settle(status) : status;
}
