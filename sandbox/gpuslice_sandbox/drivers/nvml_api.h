/* The rest of NVML's types that the simulated library needs. A test checks them against NVIDIA's header. */
#ifndef GPUSLICE_NVML_API_H
#define GPUSLICE_NVML_API_H

#include "cuda_api.h"

#define nvmlMemory_v2 0x02000028U
#define nvmlEventTypeXidCriticalError 0x8LL
#define NVML_FI_DEV_GET_GPU_RECOVERY_ACTION 230

typedef struct nvmlEventSet_st *nvmlEventSet_t;
typedef enum { NVML_FEATURE_DISABLED, NVML_FEATURE_ENABLED } nvmlEnableState_t;
typedef enum { NVML_NVLINK_DEVICE_TYPE_GPU = 0, NVML_NVLINK_DEVICE_TYPE_SWITCH = 2 } nvmlIntNvLinkDeviceType_t;

typedef struct {
    char busIdLegacy[16];
    unsigned domain, bus, device, pciDeviceId, pciSubSystemId;
    char busId[32];
} nvmlPciInfo_t;

typedef struct {
    unsigned pid;
    unsigned long long usedGpuMemory;
    unsigned gpuInstanceId, computeInstanceId;
} nvmlProcessInfo_t;

typedef struct {
    unsigned pid;
    unsigned long long timeStamp;
    unsigned smUtil, memUtil, encUtil, decUtil;
} nvmlProcessUtilizationSample_t;

typedef struct {
    unsigned fieldId, scopeId;
    long long timestamp, latencyUsec;
    enum { NVML_VALUE_TYPE_UNSIGNED_INT = 1 } valueType;
    nvmlReturn_t nvmlReturn;
    union { unsigned uiVal; unsigned long long ullVal; } value;
} nvmlFieldValue_t;

typedef struct {
    nvmlDevice_t device;
    unsigned long long eventType, eventData;
    unsigned gpuInstanceId, computeInstanceId;
} nvmlEventData_t;

#endif
