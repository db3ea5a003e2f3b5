/* What the parts of the simulated libnvidia-ml.so.1 share. */
#pragma once

#include "nvml_api.h"
#include "usage.h"

__attribute__((visibility("hidden"))) nvmlReturn_t look_up(nvmlDevice_t device, struct card *card);

/* Declares `card`, or returns the reason why it cannot be read. */
#define LOOK_UP(device)                             \
    struct card card;                               \
    nvmlReturn_t status = look_up((device), &card); \
    if (status != NVML_SUCCESS)                     \
    return status
