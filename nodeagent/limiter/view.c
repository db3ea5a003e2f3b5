/* Shows the slice as the card, since frameworks size their caches from what these calls say. */
#include <string.h>

#include "driver.h"
#include "ledger.h"
#include "pools.h"

static uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    CUdevice device;
    int share;
    CUresult status = pools_settle(driver()->cuMemGetInfo_v2(free_bytes, total_bytes));
    if (status || driver()->cuCtxGetDevice(&device) || share_of(device, &share))
        return status;
    if (free_bytes) /* An overcommitted card may have less left than the slice does. */
        *free_bytes = least(*free_bytes, ledger_room(share));
    if (total_bytes)
        *total_bytes = limits()->shares[share].limit_bytes;
    return status;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
    int share;
    CUresult status = driver()->cuDeviceTotalMem_v2(bytes, device);
    if (status == CUDA_SUCCESS && share_of(device, &share) == CUDA_SUCCESS)
        *bytes = limits()->shares[share].limit_bytes;
    return status;
}

#define NVML(name) ((__typeof__(&name))real_function(NVML_LIBRARY, #name, 0))

/* NVML spells the UUID as GPU- and then 32 hex digits with dashes among them. */
static int share_of_card(nvmlDevice_t card)
{
    static const char digits[] = "0123456789abcdef";
    char text[96];
    unsigned char uuid[16] = {0};
    if (NVML(nvmlDeviceGetUUID)(card, text, sizeof text) != NVML_SUCCESS)
        return NO_SHARE;
    size_t count = 0;
    for (const char *letter = text; *letter && count < 2 * sizeof uuid; letter++) {
        const char *digit = strchr(digits, *letter);
        if (digit) {
            uuid[count / 2] = uuid[count / 2] * 16 + (digit - digits);
            count++;
        }
    }
    return share_with_uuid(uuid);
}

static bool show_slice(nvmlDevice_t card, unsigned long long *total, unsigned long long *free, unsigned long long *used)
{
    int share = share_of_card(card);
    if (share == NO_SHARE)
        return false;
    uint64_t room = ledger_room(share);
    *total = limits()->shares[share].limit_bytes;
    *used = minus(*total, room);
    *free = least(*free, room);
    return true;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t card, nvmlMemory_t *memory)
{
    __auto_type real = NVML(nvmlDeviceGetMemoryInfo);
    nvmlReturn_t status = real ? real(card, memory) : NVML_ERROR_FUNCTION_NOT_FOUND;
    if (status == NVML_SUCCESS)
        show_slice(card, &memory->total, &memory->free, &memory->used);
    return status;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t card, nvmlMemory_v2_t *memory)
{
    __auto_type real = NVML(nvmlDeviceGetMemoryInfo_v2);
    nvmlReturn_t status = real ? real(card, memory) : NVML_ERROR_FUNCTION_NOT_FOUND;
    if (status == NVML_SUCCESS && show_slice(card, &memory->total, &memory->free, &memory->used))
        memory->reserved = 0;
    return status;
}
