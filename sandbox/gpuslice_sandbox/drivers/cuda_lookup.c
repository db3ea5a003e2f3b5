/* The simulated libcuda.so.1: cuGetProcAddress, by which the CUDA runtime and most bindings find everything. */
#include <dlfcn.h>
#include <string.h>

#include "cuda_state.h"

#ifdef __x86_64__
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
#define FIRST_GLIBC "GLIBC_2.17"
#endif

/* The CUDA version that brought each signature of the names that have several. Any other name has one, unsuffixed. */
static const struct signature { const char *base; int since; const char *suffix; } signatures[] = {
    {"cuArray3DCreate", 3020, "_v2"},
    {"cuArrayCreate", 3020, "_v2"},
    {"cuCtxCreate", 3020, "_v2"},
    {"cuCtxCreate", 11040, "_v3"},
    {"cuCtxCreate", 12050, "_v4"},
    {"cuCtxDestroy", 4000, "_v2"},
    {"cuCtxGetDevice", 13000, "_v2"},
    {"cuCtxPopCurrent", 4000, "_v2"},
    {"cuCtxPushCurrent", 4000, "_v2"},
    {"cuCtxSynchronize", 13000, "_v2"},
    {"cuDeviceGetUuid", 11040, "_v2"},
    {"cuDevicePrimaryCtxRelease", 11000, "_v2"},
    {"cuDevicePrimaryCtxReset", 11000, "_v2"},
    {"cuDeviceTotalMem", 3020, "_v2"},
    {"cuGetProcAddress", 12000, "_v2"},
    {"cuGraphAddNode", 12030, "_v2"},
    {"cuGraphAddNode", 13040, "_v3"},
    {"cuMemAlloc", 3020, "_v2"},
    {"cuMemAllocPitch", 3020, "_v2"},
    {"cuMemFree", 3020, "_v2"},
    {"cuMemGetInfo", 3020, "_v2"},
    {"cuStreamBeginCapture", 10010, "_v2"},
    {"cuStreamGetCtx", 12050, "_v2"},
#ifdef FUTURE_SIGNATURE
    {"cuMemAllocManaged", 99000, "_v2"},
#endif
};

#ifdef FUTURE_SIGNATURE /* For a test of what the limiter does when a driver is newer than it. */
CUresult cuMemAllocManaged_v2(void) { return CUDA_ERROR_INVALID_VALUE; }
#endif

/* By libc's own dlsym, past any that is preloaded: the real driver hands out its own addresses too. */
static void *own_function(const char *base, const char *suffix, const char *twin)
{
    void *(*look_up)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC);
    char name[256];
    snprintf(name, sizeof name, "%s%s%s", base, suffix, twin);
    return look_up(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), name);
}

CUresult cuGetProcAddress_v2(const char *base, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *why)
{
    const char *suffix = "";
    for (size_t each = 0; each < sizeof signatures / sizeof *signatures; each++)
        if (strcmp(signatures[each].base, base) == 0 && signatures[each].since <= version)
            suffix = signatures[each].suffix;
    bool wants_twin = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    if (!wants_twin || !(*function = own_function(base, suffix, "_ptsz")))
        *function = own_function(base, suffix, "");
    if (why)
        *why = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *base, void **function, int version, cuuint64_t flags)
{
    cuGetProcAddress_v2(base, function, version, flags, NULL);
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
