/* Arrays, whose layout is the driver's secret, so that their cost is an estimate from their shape. */
#include "driver.h"
#include "records.h"

/* The packed, video and compressed formats are taken at 2 bytes a channel, which none exceeds. */
static uint64_t channel_bytes(CUarray_format format)
{
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
        return 1;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 4;
    default:
        return 2;
    }
}

static uint64_t extent(uint64_t full, unsigned level) { return full >> level ? full >> level : 1; }

static uint64_t cost(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    /* These get their memory later, from cuMemCreate. */
    if (!shape || shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return 0;
    bool depth_is_layers = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    uint64_t elements = 0;
    for (unsigned level = 0; level == 0 || (level < levels && level < 32); level++) {
        uint64_t plane = times(extent(shape->Width, level), extent(shape->Height, level));
        elements = plus(elements, times(plane, extent(shape->Depth, depth_is_layers ? 0 : level)));
    }
    return times(elements, channel_bytes(shape->Format) * shape->NumChannels);
}

CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *flat)
{
    CUDA_ARRAY3D_DESCRIPTOR shape = {0};
    if (flat)
        shape = (CUDA_ARRAY3D_DESCRIPTOR){flat->Width, flat->Height, 0, flat->Format, flat->NumChannels, 0};
    struct record *record;
    CUresult status = record_open_here(&record, cost(&shape, 1));
    if (status != CUDA_SUCCESS)
        return status;
    status = driver()->cuArrayCreate_v2(array, flat);
    return record_file(record, status, ARRAY, status ? 0 : (uintptr_t)*array);
}

CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    struct record *record;
    CUresult status = record_open_here(&record, cost(shape, 1));
    if (status != CUDA_SUCCESS)
        return status;
    status = driver()->cuArray3DCreate_v2(array, shape);
    return record_file(record, status, ARRAY, status ? 0 : (uintptr_t)*array);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    struct record *record;
    CUresult status = record_open_here(&record, cost(shape, levels));
    if (status != CUDA_SUCCESS)
        return status;
    status = driver()->cuMipmappedArrayCreate(array, shape, levels);
    return record_file(record, status, ARRAY, status ? 0 : (uintptr_t)*array);
}

CUresult cuArrayDestroy(CUarray array)
{
    struct record *record = record_find(ARRAY, (uintptr_t)array);
    return record_release(record, driver()->cuArrayDestroy(array));
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array)
{
    struct record *record = record_find(ARRAY, (uintptr_t)array);
    return record_release(record, driver()->cuMipmappedArrayDestroy(array));
}
