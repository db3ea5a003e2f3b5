/* A context takes memory through no allocation call, and its end frees its allocations with no call to free. */
#include <pthread.h>

#include "driver.h"
#include "pools.h"
#include "records.h"

/* Locked one by one, because starting a context is slow and programs start several at once. */
static struct primary {
    pthread_mutex_t lock;
    CUcontext charged;
} primaries[MAX_SHARES];

/* The threads that held our locks are not in the child, whose calls must reach the driver and get its refusal. */
static void in_child(void)
{
    for (int share = 0; share < MAX_SHARES; share++)
        primaries[share].lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pools_after_fork();
    records_after_fork();
}

static CUresult open_context(struct record **record, CUdevice device)
{
    static atomic_bool watching_forks;
    if (!atomic_exchange(&watching_forks, true))
        pthread_atfork(NULL, NULL, in_child);
    return record_open(record, device, limits()->context_bytes);
}

static CUresult file_context(struct record *record, CUresult status, CUcontext *context)
{
    record->owner = status ? NULL : *context;
    return record_file(record, status, CONTEXT, (uintptr_t)record->owner);
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device)
{
    struct record *record;
    CUresult status = open_context(&record, device);
    return status ? status : file_context(record, driver()->cuCtxCreate_v2(context, flags, device), context);
}

CUresult cuCtxCreate_v3(CUcontext *context, CUexecAffinityParam *affinities, int count, unsigned flags, CUdevice device)
{
    struct record *record;
    CUresult status = open_context(&record, device);
    if (status != CUDA_SUCCESS)
        return status;
    return file_context(record, driver()->cuCtxCreate_v3(context, affinities, count, flags, device), context);
}

CUresult cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *options, unsigned flags, CUdevice device)
{
    struct record *record;
    CUresult status = open_context(&record, device);
    return status ? status : file_context(record, driver()->cuCtxCreate_v4(context, options, flags, device), context);
}

CUresult cuCtxDestroy_v2(CUcontext context)
{
    CUresult status = driver()->cuCtxDestroy_v2(context);
    if (status == CUDA_SUCCESS && context)
        records_end_with(context);
    return pools_settle(status);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    int share;
    CUresult status = share_of(device, &share);
    if (status != CUDA_SUCCESS)
        return status;
    struct primary *primary = &primaries[share];
    struct record *record;
    pthread_mutex_lock(&primary->lock);
    if (primary->charged) {
        status = driver()->cuDevicePrimaryCtxRetain(context, device);
    } else if ((status = open_context(&record, device)) == CUDA_SUCCESS) {
        status = file_context(record, driver()->cuDevicePrimaryCtxRetain(context, device), context);
        primary->charged = status ? NULL : *context;
    }
    pthread_mutex_unlock(&primary->lock);
    return status;
}

/* Only the driver knows whether a release was the last, so we ask it afterwards. */
static CUresult maybe_end_primary(CUresult (*call)(CUdevice), CUdevice device)
{
    int share, active;
    unsigned flags;
    if (share_of(device, &share) != CUDA_SUCCESS)
        return call(device);
    struct primary *primary = &primaries[share];
    pthread_mutex_lock(&primary->lock);
    CUresult status = call(device);
    if (primary->charged && driver()->cuDevicePrimaryCtxGetState(device, &flags, &active) == CUDA_SUCCESS && !active) {
        records_end_with(primary->charged);
        primary->charged = NULL;
    }
    pthread_mutex_unlock(&primary->lock);
    return pools_settle(status);
}

#define MAY_END_PRIMARY(name) \
    CUresult name(CUdevice device) { return maybe_end_primary(driver()->name, device); }

MAY_END_PRIMARY(cuDevicePrimaryCtxRelease)
MAY_END_PRIMARY(cuDevicePrimaryCtxRelease_v2)
MAY_END_PRIMARY(cuDevicePrimaryCtxReset)
MAY_END_PRIMARY(cuDevicePrimaryCtxReset_v2)
