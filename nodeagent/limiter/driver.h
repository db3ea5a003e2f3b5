/* The driver's functions: those that we stand in for, and those that we only call. */
#pragma once

#include <stdbool.h>

#include "cuda_api.h"

#define EXPORT __attribute__((visibility("default")))

#define KERNEL_PARAMETERS                                                                                       \
    CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y, \
        unsigned block_z, unsigned shared_bytes, CUstream stream, void **arguments

/* X(exported name, the name that cuGetProcAddress takes, the CUDA version of this signature, parameters...)
 * A name that ends in _ptsz is the twin for which stream 0 means the thread's own stream. */
#define CUDA_HOOKS(X)                                                                                               \
    X(cuGetProcAddress, cuGetProcAddress, 11030, const char *, void **, int, cuuint64_t)                            \
    X(cuGetProcAddress_v2, cuGetProcAddress, 12000, const char *, void **, int, cuuint64_t,                         \
      CUdriverProcAddressQueryResult *)                                                                             \
    X(cuMemGetInfo_v2, cuMemGetInfo, 3020, size_t *, size_t *)                                                      \
    X(cuDeviceTotalMem_v2, cuDeviceTotalMem, 3020, size_t *, CUdevice)                                              \
    X(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, 7000, CUcontext *, CUdevice)                              \
    X(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease, 7000, CUdevice)                                         \
    X(cuDevicePrimaryCtxRelease_v2, cuDevicePrimaryCtxRelease, 11000, CUdevice)                                     \
    X(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset, 7000, CUdevice)                                             \
    X(cuDevicePrimaryCtxReset_v2, cuDevicePrimaryCtxReset, 11000, CUdevice)                                         \
    X(cuCtxCreate_v2, cuCtxCreate, 3020, CUcontext *, unsigned, CUdevice)                                           \
    X(cuCtxCreate_v3, cuCtxCreate, 11040, CUcontext *, CUexecAffinityParam *, int, unsigned, CUdevice)              \
    X(cuCtxCreate_v4, cuCtxCreate, 12050, CUcontext *, CUctxCreateParams *, unsigned, CUdevice)                     \
    X(cuCtxDestroy_v2, cuCtxDestroy, 4000, CUcontext)                                                               \
    X(cuMemAlloc_v2, cuMemAlloc, 3020, CUdeviceptr *, size_t)                                                       \
    X(cuMemAllocPitch_v2, cuMemAllocPitch, 3020, CUdeviceptr *, size_t *, size_t, size_t, unsigned)                 \
    X(cuMemAllocManaged, cuMemAllocManaged, 6000, CUdeviceptr *, size_t, unsigned)                                  \
    X(cuMemFree_v2, cuMemFree, 3020, CUdeviceptr)                                                                   \
    X(cuArrayCreate_v2, cuArrayCreate, 3020, CUarray *, const CUDA_ARRAY_DESCRIPTOR *)                              \
    X(cuArray3DCreate_v2, cuArray3DCreate, 3020, CUarray *, const CUDA_ARRAY3D_DESCRIPTOR *)                        \
    X(cuArrayDestroy, cuArrayDestroy, 2000, CUarray)                                                                \
    X(cuMipmappedArrayCreate, cuMipmappedArrayCreate, 5000, CUmipmappedArray *, const CUDA_ARRAY3D_DESCRIPTOR *,    \
      unsigned)                                                                                                     \
    X(cuMipmappedArrayDestroy, cuMipmappedArrayDestroy, 5000, CUmipmappedArray)                                     \
    X(cuMemCreate, cuMemCreate, 10020, CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *,         \
      unsigned long long)                                                                                           \
    X(cuMemRelease, cuMemRelease, 10020, CUmemGenericAllocationHandle)                                              \
    X(cuMemMap, cuMemMap, 10020, CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long)     \
    X(cuMemUnmap, cuMemUnmap, 10020, CUdeviceptr, size_t)                                                           \
    X(cuMemRetainAllocationHandle, cuMemRetainAllocationHandle, 11000, CUmemGenericAllocationHandle *, void *)      \
    X(cuMemPoolCreate, cuMemPoolCreate, 11020, CUmemoryPool *, const CUmemPoolProps *)                              \
    X(cuMemPoolDestroy, cuMemPoolDestroy, 11020, CUmemoryPool)                                                      \
    X(cuMemPoolTrimTo, cuMemPoolTrimTo, 11020, CUmemoryPool, size_t)                                                \
    X(cuMemAllocAsync, cuMemAllocAsync, 11020, CUdeviceptr *, size_t, CUstream)                                     \
    X(cuMemAllocAsync_ptsz, cuMemAllocAsync, 11020, CUdeviceptr *, size_t, CUstream)                                \
    X(cuMemAllocFromPoolAsync, cuMemAllocFromPoolAsync, 11020, CUdeviceptr *, size_t, CUmemoryPool, CUstream)       \
    X(cuMemAllocFromPoolAsync_ptsz, cuMemAllocFromPoolAsync, 11020, CUdeviceptr *, size_t, CUmemoryPool, CUstream)  \
    X(cuMemFreeAsync, cuMemFreeAsync, 11020, CUdeviceptr, CUstream)                                                 \
    X(cuMemFreeAsync_ptsz, cuMemFreeAsync, 11020, CUdeviceptr, CUstream)                                            \
    X(cuStreamSynchronize, cuStreamSynchronize, 2000, CUstream)                                                     \
    X(cuStreamSynchronize_ptsz, cuStreamSynchronize, 7000, CUstream)                                                \
    X(cuEventSynchronize, cuEventSynchronize, 2000, CUevent)                                                        \
    X(cuCtxSynchronize, cuCtxSynchronize, 2000, void)                                                               \
    X(cuCtxSynchronize_v2, cuCtxSynchronize, 13000, CUcontext)                                                      \
    X(cuGraphAddMemAllocNode, cuGraphAddMemAllocNode, 11040, CUgraphNode *, CUgraph, const CUgraphNode *, size_t,   \
      CUDA_MEM_ALLOC_NODE_PARAMS *)                                                                                 \
    X(cuGraphAddNode, cuGraphAddNode, 12020, CUgraphNode *, CUgraph, const CUgraphNode *, size_t,                   \
      CUgraphNodeParams *)                                                                                          \
    X(cuGraphAddNode_v2, cuGraphAddNode, 12030, CUgraphNode *, CUgraph, const CUgraphNode *,                        \
      const CUgraphEdgeData *, size_t, CUgraphNodeParams *)                                                         \
    X(cuGraphAddNode_v3, cuGraphAddNode, 13040, CUgraphNode *, CUgraph, const CUgraphNode *,                        \
      const CUgraphEdgeData *, size_t, CUgraphNodeParams *)                                                         \
    X(cuDeviceGraphMemTrim, cuDeviceGraphMemTrim, 11040, CUdevice)                                                  \
    X(cuGraphUpload, cuGraphUpload, 11010, CUgraphExec, CUstream)                                                   \
    X(cuGraphUpload_ptsz, cuGraphUpload, 11010, CUgraphExec, CUstream)                                              \
    X(cuGraphLaunch, cuGraphLaunch, 10000, CUgraphExec, CUstream)                                                   \
    X(cuGraphLaunch_ptsz, cuGraphLaunch, 10000, CUgraphExec, CUstream)                                              \
    X(cuLaunchKernel, cuLaunchKernel, 4000, KERNEL_PARAMETERS, void **)                                             \
    X(cuLaunchKernel_ptsz, cuLaunchKernel, 7000, KERNEL_PARAMETERS, void **)                                        \
    X(cuLaunchKernelEx, cuLaunchKernelEx, 11060, const CUlaunchConfig *, CUfunction, void **, void **)              \
    X(cuLaunchKernelEx_ptsz, cuLaunchKernelEx, 11060, const CUlaunchConfig *, CUfunction, void **, void **)         \
    X(cuLaunchCooperativeKernel, cuLaunchCooperativeKernel, 9000, KERNEL_PARAMETERS)                                \
    X(cuLaunchCooperativeKernel_ptsz, cuLaunchCooperativeKernel, 9000, KERNEL_PARAMETERS)                           \
    X(cuLaunchCooperativeKernelMultiDevice, cuLaunchCooperativeKernelMultiDevice, 9000, CUDA_LAUNCH_PARAMS *,       \
      unsigned, unsigned)                                                                                           \
    X(cuLaunch, cuLaunch, 2000, CUfunction)                                                                         \
    X(cuLaunchGrid, cuLaunchGrid, 2000, CUfunction, int, int)                                                       \
    X(cuLaunchGridAsync, cuLaunchGridAsync, 2000, CUfunction, int, int, CUstream)

/* X(exported name, parameters...) */
#define CUDA_CALLS(X)                                                        \
    X(cuCtxGetCurrent, CUcontext *)                                          \
    X(cuCtxGetDevice, CUdevice *)                                            \
    X(cuCtxPopCurrent_v2, CUcontext *)                                       \
    X(cuCtxPushCurrent_v2, CUcontext)                                        \
    X(cuDeviceGetCount, int *)                                               \
    X(cuDeviceGetDefaultMemPool, CUmemoryPool *, CUdevice)                   \
    X(cuDeviceGetGraphMemAttribute, CUdevice, CUgraphMem_attribute, void *)  \
    X(cuDeviceGetMemPool, CUmemoryPool *, CUdevice)                          \
    X(cuDeviceGetUuid, CUuuid *, CUdevice)                                   \
    X(cuDevicePrimaryCtxGetState, CUdevice, unsigned *, int *)               \
    X(cuMemPoolGetAttribute, CUmemoryPool, CUmemPool_attribute, void *)      \
    X(cuStreamGetCtx, CUstream, CUcontext *)                                 \
    X(cuStreamIsCapturing, CUstream, CUstreamCaptureStatus *)

#define DECLARE_CALL(name, ...) EXPORT CUresult name(__VA_ARGS__);
#define DECLARE_HOOK(name, base, since, ...) DECLARE_CALL(name, __VA_ARGS__)
CUDA_HOOKS(DECLARE_HOOK)
CUDA_CALLS(DECLARE_CALL)

EXPORT nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t, nvmlMemory_t *);
EXPORT nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t, nvmlMemory_v2_t *);
EXPORT nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t, char *, unsigned);

#define CUDA_LIBRARY "libcuda.so.1"
#define NVML_LIBRARY "libnvidia-ml.so.1"

#define FIELD(name, ...) __typeof__(&name) name;
struct driver {
    CUDA_HOOKS(FIELD)
    CUDA_CALLS(FIELD)
};

extern struct driver *loaded_driver;
const struct driver *load_driver(void);

/* The real functions. One that this driver lacks, or any if there is no driver, returns CUDA_ERROR_NOT_FOUND. */
static inline const struct driver *driver(void)
{
    const struct driver *loaded = __atomic_load_n(&loaded_driver, __ATOMIC_ACQUIRE);
    return __builtin_expect(loaded != NULL, 1) ? loaded : load_driver();
}

/* A library's own function, past our hooks, or NULL. `flags` is 0, or RTLD_NOLOAD to leave it unloaded. */
void *real_function(const char *library, const char *name, int flags);

typedef void *dlsym_function(void *handle, const char *name);
dlsym_function *real_dlsym(void);
