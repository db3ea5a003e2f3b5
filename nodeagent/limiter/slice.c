#include "slice.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "driver.h"
#include "glibc.h"

#define SECOND 1000000000ULL

const struct limits *_Atomic loaded_limits;

/* Only a few lines in all, since a program may retry what fails for ever. */
void warn(const char *format, ...)
{
    static atomic_int lines;
    if (atomic_load(&lines) >= 8)
        return;
    atomic_fetch_add(&lines, 1);
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "gpuslice: %s\n", message);
}

/* No variable says where the files are, because a pod can set or lose any. */
int open_beside_library(const char *name, int flags)
{
    Dl_info library;
    const char *slash = dladdr && dladdr((void *)&loaded_limits, &library) ? strrchr(library.dli_fname, '/') : NULL;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/%s", slash ? (int)(slash - library.dli_fname) : 1,
             slash ? library.dli_fname : ".", name);
    int file = open(path, flags | O_CLOEXEC);
    if (file < 0)
        warn("cannot open %s (%s), so GPU memory is refused", path, strerror(errno));
    return file;
}

static bool is_whole(const struct limits *file, size_t size)
{
    return size >= sizeof *file && file->version == FILE_VERSION && file->share_count <= MAX_SHARES &&
           size >= sizeof *file + file->share_count * sizeof *file->shares;
}

const struct limits *load_limits(void)
{
    static const struct limits none;
    int file = open_beside_library("limits", O_RDONLY);
    if (file < 0)
        return &none; /* Not kept: the process may only be out of descriptors. */
    size_t size = lseek(file, 0, SEEK_END);
    const struct limits *mapped = mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0);
    close(file);
    if (mapped == MAP_FAILED || !is_whole(mapped, size)) {
        warn("the limits file is damaged or of another version, so GPU memory is refused; restart the pod");
        mapped = &none;
    }
    atomic_store(&loaded_limits, mapped);
    return mapped;
}

int share_with_uuid(const void *uuid)
{
    const struct limits *all = limits();
    for (uint64_t share = 0; share < all->share_count; share++)
        if (memcmp(all->shares[share].uuid, uuid, sizeof all->shares->uuid) == 0)
            return share;
    return NO_SHARE;
}

/* By UUID, because CUDA numbers devices its own way, and CUDA_VISIBLE_DEVICES renumbers them. */
CUresult share_of(CUdevice device, int *share)
{
    static atomic_int known_plus_one[MAX_SHARES];
    bool cached = device >= 0 && device < MAX_SHARES;
    if (cached && (*share = atomic_load(&known_plus_one[device]) - 1) != NO_SHARE)
        return CUDA_SUCCESS;

    CUuuid uuid;
    CUresult status = driver()->cuDeviceGetUuid(&uuid, device);
    if (status != CUDA_SUCCESS)
        return status;
    if ((*share = share_with_uuid(uuid.bytes)) == NO_SHARE) {
        warn("CUDA device %d is not in this container's slice; use those in GPUSLICE_DEVICES", device);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (cached)
        atomic_store(&known_plus_one[device], *share + 1);
    return CUDA_SUCCESS;
}

bool is_on_device(const CUmemLocation *location, CUdevice *device)
{
    if (location->type == CU_MEM_LOCATION_TYPE_DEVICE)
        *device = location->id;
    else if (location->type == CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN)
        *device = location->localized.deviceId;
    else
        return false;
    return true;
}

/* The agent sets none far ahead, so a distant one means that the clock was set back. */
bool is_ahead(uint64_t deadline)
{
    struct timespec time;
    if (!deadline || clock_gettime(CLOCK_REALTIME, &time) != 0)
        return false;
    uint64_t now = time.tv_sec * SECOND + time.tv_nsec;
    return now < deadline && deadline - now < 30 * SECOND;
}
