/* The simulated libcuda.so.1: every route to memory. An address is only a name; nothing can be stored there. */
#include "cuda_state.h"

struct CUmemPoolHandle_st {
    CUmemoryPool next;
    CUdevice device;
    uint64_t reserved, used, threshold;
};

struct block {
    struct block *next;
    uint64_t name, bytes;
    CUdevice device;
    int references;
    CUcontext context;
    CUmemoryPool pool;
    struct block *mapped; /* If this is a mapping, the physical memory behind it. */
};

static struct block *blocks;
static CUmemoryPool pools, default_pools[MAX_CARDS];
static uint64_t graph_bytes[MAX_CARDS];

static uint64_t new_name(uint64_t bytes)
{
    static uint64_t next = 1ULL << 40;
    return (next += round_up(bytes + 1, 2 * MIB)) - round_up(bytes + 1, 2 * MIB);
}

static bool take(CUdevice device, uint64_t bytes) { return device == HOST || usage_take(card_of(device), bytes); }

static void give_back(CUdevice device, uint64_t bytes)
{
    if (device != HOST && bytes)
        usage_give_back(card_of(device), bytes);
}

static uint64_t add(struct block block)
{
    block.next = blocks;
    block.name = block.name ? block.name : new_name(block.bytes);
    block.references = 1;
    *(blocks = malloc(sizeof block)) = block;
    return block.name;
}

static struct block *find(uint64_t name)
{
    struct block *block = blocks;
    while (block && block->name != name)
        block = block->next;
    return block;
}

static CUresult drop(struct block *block)
{
    if (!block || --block->references)
        return block ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    struct block **link = &blocks;
    while (*link != block)
        link = &(*link)->next;
    *link = block->next;
    if (block->mapped)
        drop(block->mapped);
    else if (block->pool)
        block->pool->used -= block->bytes;
    else
        give_back(block->device, block->bytes);
    free(block);
    return CUDA_SUCCESS;
}

static CUresult drop_named(uint64_t name)
{
    LOCKED;
    return drop(find(name));
}

void free_all_of(CUcontext context)
{
    for (struct block *block = blocks, *next; block; block = next) {
        next = block->next;
        if (block->context == context)
            drop(block);
    }
}

CUresult allocate_in_context(uint64_t bytes, CUdeviceptr *pointer)
{
    LOCKED;
    IN_CONTEXT;
    if (!bytes || !pointer)
        return CUDA_ERROR_INVALID_VALUE;
    bytes = bytes > 1ULL << 60 ? bytes : round_up(bytes, bytes > MIB ? 2 * MIB : 512);
    if (!take(context->device, bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    *pointer = add((struct block){.bytes = bytes, .device = context->device, .context = context});
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes) { return allocate_in_context(bytes, pointer); }
CUresult cuMemFree_v2(CUdeviceptr pointer) { return drop_named(pointer); }

CUresult cuMemAllocManaged(CUdeviceptr *pointer, size_t bytes, unsigned flags)
{
    return flags ? allocate_in_context(bytes, pointer) : CUDA_ERROR_INVALID_VALUE;
}

/* The widest elements get a wider pitch than the usual 512, since a caller may assume none. */
CUresult cuMemAllocPitch_v2(CUdeviceptr *pointer, size_t *pitch, size_t width, size_t height, unsigned element_bytes)
{
    *pitch = round_up(width, element_bytes == 16 ? 1024 : 512);
    return allocate_in_context(*pitch * height, pointer);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    static const unsigned char bytes_of[] = {[1] = 1, [2] = 2, [3] = 4, [8] = 1, [9] = 2, [10] = 4, [16] = 2, [32] = 4};
    if (shape->Format >= sizeof bytes_of)
        return CUDA_ERROR_INVALID_VALUE;
    uint64_t elements = 0, width = shape->Width, height = shape->Height, depth = shape->Depth;
    for (; levels--; width /= 2, height /= 2, depth /= shape->Flags & CUDA_ARRAY3D_LAYERED ? 1 : 2)
        elements += (width ? width : 1) * (height ? height : 1) * (depth ? depth : 1);
    CUdeviceptr name = 0;
    CUresult status = allocate_in_context(elements * shape->NumChannels * bytes_of[shape->Format], &name);
    *array = (CUmipmappedArray)name;
    return status;
}

CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    CUmipmappedArray one_level = NULL;
    CUresult status = cuMipmappedArrayCreate(&one_level, shape, 1);
    *array = (CUarray)one_level;
    return status;
}

CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *flat)
{
    CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width, flat->Height, 0, flat->Format, flat->NumChannels, 0};
    return cuArray3DCreate_v2(array, &shape);
}

CUresult cuArrayDestroy(CUarray array) { return drop_named((uintptr_t)array); }
CUresult cuMipmappedArrayDestroy(CUmipmappedArray array) { return drop_named((uintptr_t)array); }

static bool place(const CUmemLocation *location, CUdevice *device)
{
    *device = location->type == CU_MEM_LOCATION_TYPE_DEVICE ? location->id : HOST;
    return location->type != CU_MEM_LOCATION_TYPE_DEVICE || card_of(*device);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *properties,
                     unsigned long long flags)
{
    LOCKED;
    CUdevice device;
    if (flags || !bytes || bytes % (2 * MIB) || !place(&properties->location, &device))
        return CUDA_ERROR_INVALID_VALUE;
    if (!take(device, bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    *handle = add((struct block){.bytes = bytes, .device = device});
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) { return drop_named(handle); }

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr wanted,
                             unsigned long long flags)
{
    LOCKED;
    (void)alignment, (void)wanted, (void)flags;
    *address = new_name(bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    LOCKED;
    struct block *physical = find(handle);
    if (offset || flags || !bytes || !physical || bytes > physical->bytes || find(address))
        return CUDA_ERROR_INVALID_VALUE;
    physical->references++;
    add((struct block){.name = address, .bytes = bytes, .mapped = physical});
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes)
{
    LOCKED;
    for (CUdeviceptr end = address + bytes; address < end;) {
        struct block *mapping = find(address);
        if (!mapping || !mapping->mapped)
            return CUDA_ERROR_INVALID_VALUE;
        address += mapping->bytes;
        drop(mapping);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    LOCKED;
    struct block *mapping = find((uintptr_t)address);
    if (!mapping || !mapping->mapped)
        return CUDA_ERROR_INVALID_VALUE;
    mapping->mapped->references++;
    *handle = mapping->mapped->name;
    return CUDA_SUCCESS;
}

static CUmemoryPool new_pool(CUdevice device)
{
    CUmemoryPool pool = malloc(sizeof *pool);
    *pool = (struct CUmemPoolHandle_st){.next = pools, .device = device};
    return pools = pool;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    LOCKED;
    CUdevice device;
    return place(&properties->location, &device) ? (*pool = new_pool(device), CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device)
{
    LOCKED;
    if (!card_of(device))
        return CUDA_ERROR_INVALID_DEVICE;
    *pool = default_pools[device] = default_pools[device] ? default_pools[device] : new_pool(device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device) { return cuDeviceGetDefaultMemPool(pool, device); }

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t kept)
{
    LOCKED;
    uint64_t needed = round_up(pool->used, 32 * MIB), left = kept > needed ? kept : needed;
    if (left < pool->reserved) {
        give_back(pool->device, pool->reserved - left);
        pool->reserved = left;
    }
    return CUDA_SUCCESS;
}

void shrink_pools(void)
{
    LOCKED;
    for (CUmemoryPool pool = pools; pool; pool = pool->next)
        cuMemPoolTrimTo(pool, pool->threshold);
}

/* What is still allocated from it stays, until that is freed too. */
CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    LOCKED;
    for (struct block *block = blocks; block; block = block->next)
        block->pool = block->pool == pool ? NULL : block->pool;
    give_back(pool->device, pool->reserved - pool->used);
    pool->reserved = pool->used = 0;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    LOCKED;
    if (attribute != CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT && attribute != CU_MEMPOOL_ATTR_USED_MEM_CURRENT)
        return CUDA_ERROR_INVALID_VALUE;
    *(cuuint64_t *)value = attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT ? pool->used : pool->reserved;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    if (attribute != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        return CUDA_ERROR_INVALID_VALUE;
    pool->threshold = *(cuuint64_t *)value;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *pointer, size_t bytes, CUmemoryPool pool, CUstream stream)
{
    LOCKED;
    CUgraph capture = stream_of(stream)->capture;
    if (capture) {
        capture->bytes += bytes;
        *pointer = new_name(bytes);
        return CUDA_SUCCESS;
    }
    uint64_t spare = pool->reserved - pool->used, growth = bytes > spare ? round_up(bytes - spare, 32 * MIB) : 0;
    if (bytes > 1ULL << 60 || (growth && !take(pool->device, growth)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    pool->reserved += growth;
    pool->used += bytes;
    *pointer = add((struct block){.bytes = bytes, .device = pool->device, .pool = pool});
    return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t bytes, CUstream stream)
{
    CUmemoryPool pool;
    CUcontext context = stream_of(stream)->context;
    CUresult status = context ? cuDeviceGetMemPool(&pool, context->device) : CUDA_ERROR_INVALID_CONTEXT;
    return status ? status : cuMemAllocFromPoolAsync(pointer, bytes, pool, stream);
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream)
{
    return stream_of(stream)->capture ? CUDA_SUCCESS : drop_named(pointer);
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *pointer, size_t bytes, CUmemoryPool pool, CUstream stream)
{
    return cuMemAllocFromPoolAsync(pointer, bytes, pool, per_thread(stream));
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *pointer, size_t bytes, CUstream stream)
{
    return cuMemAllocAsync(pointer, bytes, per_thread(stream));
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr pointer, CUstream stream)
{
    return cuMemFreeAsync(pointer, per_thread(stream));
}

/* A device's graphs share their memory, which stays until it is trimmed. */
CUresult back_graph(CUgraph graph)
{
    LOCKED;
    uint64_t *held = &graph_bytes[graph->device], needed = round_up(graph->bytes, 32 * MIB);
    if (needed > *held && !take(graph->device, needed - *held))
        return CUDA_ERROR_OUT_OF_MEMORY;
    *held = needed > *held ? needed : *held;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGraphMemTrim(CUdevice device)
{
    LOCKED;
    if (!card_of(device))
        return CUDA_ERROR_INVALID_DEVICE;
    give_back(device, graph_bytes[device]);
    graph_bytes[device] = 0;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute, void *value)
{
    LOCKED;
    if (!card_of(device) || attribute != CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT)
        return CUDA_ERROR_INVALID_VALUE;
    *(cuuint64_t *)value = graph_bytes[device];
    return CUDA_SUCCESS;
}
