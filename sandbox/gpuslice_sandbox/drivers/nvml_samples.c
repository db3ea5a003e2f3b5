/* The simulated libnvidia-ml.so.1: utilisation, which is as coarse as a real card's.
 *
 * The driver notes one process at each tick, and credits it with all that the card did since the tick before. Work that
 * is over by the tick is nobody's. NVML is closed, so how it adds ticks up is inferred from users' logs. */
#include "nvml_state.h"

/* What a call for the size is answered with, however many processes there are. */
enum { PROCESS_ENTRIES = 100 };

static unsigned ticks_after(const struct card *card, uint64_t last_seen, struct seen seen[KEPT_TICKS])
{
    unsigned count = 0;
    for (unsigned each = 0, kept = card->sampling == FROZEN ? 0 : usage_ticks(card, seen); each < kept; each++)
        if (seen[each].wall_us > last_seen)
            seen[count++] = seen[each];
    return count;
}

nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t device, nvmlSamplingType_t type, unsigned long long last_seen,
                                  nvmlValueType_t *value_type, unsigned *count, nvmlSample_t *samples)
{
    LOOK_UP(device);
    if (card.mig || card.sampling == PROCESSES_ONLY || type != NVML_GPU_UTILIZATION_SAMPLES)
        return NVML_ERROR_NOT_SUPPORTED;
    *value_type = NVML_VALUE_TYPE_UNSIGNED_INT;
    if (!samples)
        return *count = KEPT_TICKS, NVML_SUCCESS;
    if (!*count)
        return NVML_ERROR_INVALID_ARGUMENT;
    struct seen seen[KEPT_TICKS];
    unsigned found = ticks_after(&card, last_seen, seen);
    *count = found < *count ? found : *count;
    for (unsigned each = 0; each < *count; each++) {
        samples[each].timeStamp = seen[each].wall_us;
        samples[each].sampleValue.uiVal = seen[each].percent;
    }
    return found ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

/* As reported of cards with a zombie process: success, the count untouched, and whatever lay in the memory. */
static nvmlReturn_t garbage(nvmlProcessUtilizationSample_t *samples, unsigned count)
{
    for (unsigned each = 0; each < count; each++)
        samples[each] = (nvmlProcessUtilizationSample_t){0};
    if (count > 2) {
        samples[0] = (nvmlProcessUtilizationSample_t){1, 1ULL << 62, 40000, 0, 50000, 50000};
        samples[1] = (nvmlProcessUtilizationSample_t){1, 1ULL << 61, 7, 0, 0, 0};
        samples[2] = (nvmlProcessUtilizationSample_t){50000, 50000, 0, 0, 3000, 0};
    }
    return NVML_SUCCESS;
}

/* One entry for each process: its sum over all the ticks since, stamped with its own last. */
nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples,
                                             unsigned *count, unsigned long long last_seen)
{
    LOOK_UP(device);
    if (card.mig || card.sampling == UNSUPPORTED)
        return NVML_ERROR_NOT_SUPPORTED;
    if (card.sampling == FAILING)
        return NVML_ERROR_UNKNOWN;
    if (!samples || *count < PROCESS_ENTRIES)
        return *count = PROCESS_ENTRIES, NVML_ERROR_INSUFFICIENT_SIZE;
    if (card.sampling == GARBAGE)
        return garbage(samples, *count);

    struct seen seen[KEPT_TICKS];
    unsigned ticks = card.sampling == NAMELESS ? 0 : ticks_after(&card, last_seen, seen);
    *count = 0;
    for (unsigned first = 0; first < ticks; first++) {
        int pid = seen[first].pid;
        nvmlProcessUtilizationSample_t entry = {.pid = pid};
        for (unsigned each = first; each < ticks && pid != NOBODY; each++) {
            if (seen[each].pid == pid) {
                entry.smUtil += seen[each].percent;
                entry.timeStamp = seen[each].wall_us;
                seen[each].pid = NOBODY;
            }
        }
        if ((entry.smUtil /= ticks))
            samples[(*count)++] = entry;
    }
    return *count ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}
