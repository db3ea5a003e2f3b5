/* Physical memory that a program maps for itself. It lives until it is both released and unmapped. */
#include "driver.h"
#include "records.h"

/* Host memory, which NCCL asks for this way, costs nothing. No context need be current. */
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *properties,
                     unsigned long long flags)
{
    CUdevice device;
    if (!properties || !is_on_device(&properties->location, &device))
        return driver()->cuMemCreate(handle, bytes, properties, flags);
    struct record *record;
    CUresult status = record_open(&record, device, bytes);
    if (status != CUDA_SUCCESS)
        return status;
    status = driver()->cuMemCreate(handle, bytes, properties, flags);
    return record_file(record, status, PHYSICAL, status ? 0 : *handle);
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    CUresult status = driver()->cuMemRetainAllocationHandle(handle, address);
    struct record *record = status ? NULL : record_find(PHYSICAL, *handle);
    if (record)
        record_retain(record);
    return status;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    struct record *record = record_find(PHYSICAL, handle);
    return record_release(record, driver()->cuMemRelease(handle));
}

/* Mappings of host and imported memory are recorded too, so that an unmap can walk across them. */
CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    struct record *mapping = record_new();
    if (!mapping)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult status = driver()->cuMemMap(address, bytes, offset, handle, flags);
    mapping->size = bytes;
    if (status == CUDA_SUCCESS && (mapping->backing = record_find(PHYSICAL, handle)))
        record_retain(mapping->backing);
    return record_file(mapping, status, MAPPING, address);
}

/* One call may undo several mappings that lie side by side. */
CUresult cuMemUnmap(CUdeviceptr address, size_t bytes)
{
    CUresult status = driver()->cuMemUnmap(address, bytes);
    struct record *mapping;
    for (CUdeviceptr next = address; !status && next - address < bytes && (mapping = record_find(MAPPING, next));) {
        next += mapping->size;
        record_release(mapping, status);
    }
    return status;
}
