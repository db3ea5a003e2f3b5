#include "pools.h"

#include <pthread.h>
#include <stdlib.h>

#include "driver.h"
#include "ledger.h"
#include "records.h"

#define GROWTH_STEP (32 * MIB) /* What a pool takes from the device at a time. */

struct pool {
    struct pool *next;
    CUmemoryPool handle; /* NULL for the device's memory for graphs. */
    CUdevice device;
    int share;
    uint64_t charged;
};

static struct pool *pools;
static atomic_bool has_pools, has_graph_memory;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Never held while we wait for the device. */

static uint64_t reserved(const struct pool *pool)
{
    cuuint64_t bytes = pool->charged; /* It stays so if the driver cannot say. */
    if (pool->handle)
        driver()->cuMemPoolGetAttribute(pool->handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes);
    else
        driver()->cuDeviceGetGraphMemAttribute(pool->device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &bytes);
    return bytes;
}

/* Charges what the pool holds in any case, and returns whether that was within the limit. */
static bool settle(struct pool *pool)
{
    uint64_t now = reserved(pool), growth = minus(now, pool->charged);
    bool fits = ledger_take(pool->share, growth);
    if (!fits)
        ledger_force(pool->share, growth);
    ledger_give_back(pool->share, minus(pool->charged, now));
    pool->charged = now;
    return fits;
}

static void trim(int share, const struct pool *except)
{
    for (struct pool *pool = pools; pool; pool = pool->next) {
        if (pool->share != share || pool == except)
            continue;
        if (pool->handle)
            driver()->cuMemPoolTrimTo(pool->handle, 0);
        else
            driver()->cuDeviceGraphMemTrim(pool->device);
        settle(pool);
    }
}

static struct pool *find(CUmemoryPool handle, CUdevice device)
{
    struct pool *pool = pools;
    while (pool && (pool->handle != handle || (!handle && pool->device != device)))
        pool = pool->next;
    return pool;
}

static CUresult watch(struct pool **pool, CUmemoryPool handle, CUdevice device)
{
    int share;
    CUresult status = share_of(device, &share);
    if (status != CUDA_SUCCESS || (*pool = find(handle, device)))
        return status;
    if (!(*pool = malloc(sizeof **pool)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    **pool = (struct pool){.next = pools, .handle = handle, .device = device, .share = share};
    pools = *pool;
    has_pools = true;
    return CUDA_SUCCESS;
}

/* A device's default pool is made by no call of the program's. Any other unknown pool is the host's or imported,
 * costs nothing, and gives NULL. */
static CUresult identify(struct pool **pool, CUmemoryPool handle)
{
    int count = 0;
    if ((*pool = find(handle, 0)) || driver()->cuDeviceGetCount(&count) != CUDA_SUCCESS)
        return CUDA_SUCCESS;
    for (CUdevice device = 0; device < count; device++) {
        CUmemoryPool by_default;
        if (driver()->cuDeviceGetDefaultMemPool(&by_default, device) == CUDA_SUCCESS && by_default == handle)
            return watch(pool, handle, device);
    }
    return CUDA_SUCCESS;
}

void pools_after_fork(void) { lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER; }

CUresult pools_settle(CUresult status)
{
    if (!has_pools)
        return status;
    pthread_mutex_lock(&lock);
    for (struct pool *pool = pools; pool; pool = pool->next)
        settle(pool);
    pthread_mutex_unlock(&lock);
    return status;
}

bool pools_trim_and_take(int share, uint64_t bytes)
{
    if (!has_pools)
        return false;
    pthread_mutex_lock(&lock);
    trim(share, NULL);
    pthread_mutex_unlock(&lock);
    return ledger_take(share, bytes);
}

/* The driver took more than the limit allows. It can only hand that back once the stream has caught up. */
static CUresult undo_growth(int share, CUstream stream)
{
    driver()->cuStreamSynchronize(stream);
    pools_trim_and_take(share, 0);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static bool is_capturing(CUstream stream)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    driver()->cuStreamIsCapturing(stream, &capture);
    return capture != CU_STREAM_CAPTURE_STATUS_NONE;
}

CUresult pools_expect_graph_memory(CUdevice device, uint64_t bytes)
{
    struct pool *graphs;
    pthread_mutex_lock(&lock);
    CUresult status = watch(&graphs, NULL, device);
    if (status == CUDA_SUCCESS) {
        has_graph_memory = true;
        /* Not against the room that is left: the memory is taken at the launch, and by then more may be free. */
        if (bytes > limits()->shares[graphs->share].limit_bytes)
            status = CUDA_ERROR_OUT_OF_MEMORY;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

CUresult pools_admit_graph(CUgraphExec graph, CUstream stream)
{
    if (!has_graph_memory || is_capturing(stream))
        return CUDA_SUCCESS;
    int exceeded = NO_SHARE;
    pthread_mutex_lock(&lock);
    CUresult status = driver()->cuGraphUpload(graph, stream);
    for (struct pool *pool = pools; pool; pool = pool->next)
        if (!pool->handle && !settle(pool))
            exceeded = pool->share;
    pthread_mutex_unlock(&lock);
    if (exceeded != NO_SHARE)
        return undo_growth(exceeded, stream);
    return status == CUDA_ERROR_OUT_OF_MEMORY ? status : CUDA_SUCCESS; /* Other errors are the launch's to report. */
}

/* Charges beforehand what the pool must grow by, so that the device is not overdrawn even for a moment. */
static bool charge_growth(struct pool *pool, uint64_t bytes)
{
    cuuint64_t used = 0;
    settle(pool);
    driver()->cuMemPoolGetAttribute(pool->handle, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used);
    uint64_t growth = round_up(minus(bytes, minus(pool->charged, used)), GROWTH_STEP);
    if (!ledger_take(pool->share, growth)) {
        trim(pool->share, pool);
        if (!ledger_take(pool->share, growth))
            return false;
    }
    pool->charged += growth;
    return true;
}

static CUresult ask_driver(CUmemoryPool named, CUdeviceptr *pointer, size_t bytes, CUstream stream)
{
    return named ? driver()->cuMemAllocFromPoolAsync(pointer, bytes, named, stream)
                 : driver()->cuMemAllocAsync(pointer, bytes, stream);
}

/* That of the stream's device, which need not be the current one. */
static CUresult pool_of(CUstream stream, CUmemoryPool *handle)
{
    CUcontext context;
    CUdevice device;
    bool entered = !driver()->cuStreamGetCtx(stream, &context) && !driver()->cuCtxPushCurrent_v2(context);
    CUresult status = driver()->cuCtxGetDevice(&device);
    if (entered)
        driver()->cuCtxPopCurrent_v2(&context);
    return status ? status : driver()->cuDeviceGetMemPool(handle, device);
}

/* `named` is NULL if the program left the choice of pool to the driver. */
static CUresult allocate(CUmemoryPool named, CUdeviceptr *pointer, size_t bytes, CUstream stream)
{
    CUmemoryPool handle = named;
    CUresult status = named ? CUDA_SUCCESS : pool_of(stream, &handle);
    if (status != CUDA_SUCCESS)
        return status;
    struct pool *pool;
    pthread_mutex_lock(&lock);
    status = identify(&pool, handle);
    if (status || !pool || is_capturing(stream)) { /* A capture only adds a node to a graph. */
        pthread_mutex_unlock(&lock);
        if (!status && pool)
            status = pools_expect_graph_memory(pool->device, bytes);
        return status ? status : ask_driver(named, pointer, bytes, stream);
    }

    struct record *record = record_new();
    bool admitted = record && charge_growth(pool, bytes);
    status = admitted ? ask_driver(named, pointer, bytes, stream) : CUDA_ERROR_OUT_OF_MEMORY;
    bool fits = settle(pool);
    pthread_mutex_unlock(&lock);
    if (!record)
        return status;
    if (status == CUDA_SUCCESS && !fits) { /* Its spare memory was in pieces, or is still in use by another stream. */
        driver()->cuMemFreeAsync(*pointer, stream);
        status = undo_growth(pool->share, stream);
    }
    record->share = pool->share;
    record->size = bytes;
    record->owner = handle;
    return record_file(record, status, POINTER, status ? 0 : *pointer);
}

static CUresult release(CUdeviceptr pointer, CUstream stream)
{
    struct record *record = record_find(POINTER, pointer);
    return record_release(record, driver()->cuMemFreeAsync(pointer, stream));
}

CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t bytes, CUstream stream)
{
    return allocate(NULL, pointer, bytes, stream);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *pointer, size_t bytes, CUstream stream)
{
    return allocate(NULL, pointer, bytes, per_thread(stream));
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *pointer, size_t bytes, CUmemoryPool handle, CUstream stream)
{
    return handle ? allocate(handle, pointer, bytes, stream) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *pointer, size_t bytes, CUmemoryPool handle, CUstream stream)
{
    return cuMemAllocFromPoolAsync(pointer, bytes, handle, per_thread(stream));
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream) { return release(pointer, stream); }
CUresult cuMemFreeAsync_ptsz(CUdeviceptr pointer, CUstream stream) { return release(pointer, per_thread(stream)); }

/* A pool of managed memory is charged to the current device, as cuMemAllocManaged is. */
CUresult cuMemPoolCreate(CUmemoryPool *handle, const CUmemPoolProps *properties)
{
    CUdevice device;
    CUresult status = driver()->cuMemPoolCreate(handle, properties);
    if (status != CUDA_SUCCESS)
        return status;
    bool managed = properties->allocType == CU_MEM_ALLOCATION_TYPE_MANAGED;
    if (!is_on_device(&properties->location, &device) && (!managed || driver()->cuCtxGetDevice(&device)))
        return status;
    struct pool *pool;
    pthread_mutex_lock(&lock);
    status = watch(&pool, *handle, device);
    pthread_mutex_unlock(&lock);
    if (status != CUDA_SUCCESS)
        driver()->cuMemPoolDestroy(*handle);
    return status;
}

CUresult cuMemPoolDestroy(CUmemoryPool handle)
{
    pthread_mutex_lock(&lock);
    CUresult status = driver()->cuMemPoolDestroy(handle);
    struct pool **link = &pools;
    while (*link && (*link)->handle != handle)
        link = &(*link)->next;
    struct pool *pool = *link;
    if (status == CUDA_SUCCESS && pool) {
        *link = pool->next;
        ledger_give_back(pool->share, minus(pool->charged, records_outlive(handle)));
        free(pool);
    }
    pthread_mutex_unlock(&lock);
    return status;
}

/* Pools shrink during these calls. Settling now lets the slice's other processes have the memory. */
CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t kept) { return pools_settle(driver()->cuMemPoolTrimTo(pool, kept)); }
CUresult cuDeviceGraphMemTrim(CUdevice device) { return pools_settle(driver()->cuDeviceGraphMemTrim(device)); }
CUresult cuStreamSynchronize(CUstream stream) { return pools_settle(driver()->cuStreamSynchronize(stream)); }
CUresult cuStreamSynchronize_ptsz(CUstream stream) { return pools_settle(driver()->cuStreamSynchronize_ptsz(stream)); }
CUresult cuEventSynchronize(CUevent event) { return pools_settle(driver()->cuEventSynchronize(event)); }
CUresult cuCtxSynchronize(void) { return pools_settle(driver()->cuCtxSynchronize()); }
CUresult cuCtxSynchronize_v2(CUcontext context) { return pools_settle(driver()->cuCtxSynchronize_v2(context)); }
