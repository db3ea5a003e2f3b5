/* A simulated libnvidia-ml.so.1: the calls of inventory and health, with NVML's names, layouts and errors. */
#include <stdint.h>
#include <string.h>

#include "cards.h"

enum {
    SUCCESS = 0,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    NO_PERMISSION = 4,
    INSUFFICIENT_SIZE = 7,
    DRIVER_NOT_LOADED = 9,
    TIMEOUT = 10,
    GPU_IS_LOST = 15,
    ARGUMENT_VERSION_MISMATCH = 25,
};
enum { EVENT_XID = 8, FIELD_RECOVERY_ACTION = 230, MEMORY_V2 = 0x02000028, POLL_MS = 100 };

/* A handle is the card's index plus one. */
typedef uintptr_t handle;

struct memory { unsigned long long total, free, used; };
struct memory_v2 { unsigned version; unsigned long long total, reserved, free, used; };
struct pci { char legacy_id[16]; unsigned domain, bus, device, device_id, subsystem_id; char bus_id[32]; };
struct process { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; };
struct field { unsigned id, scope; long long timestamp, latency; unsigned type, result; unsigned long long value; };
struct event { handle device; unsigned long long type, data; unsigned gpu_instance, compute_instance; };
struct event_set { struct { int registered; unsigned xids_seen; } cards[MAX_CARDS]; };

static int look_up(handle device, struct card *card)
{
    struct card cards[MAX_CARDS];
    int count = read_cards(cards);
    if (count < 0)
        return DRIVER_NOT_LOADED;
    if (device < 1 || device > (handle)count)
        return INVALID_ARGUMENT;
    *card = cards[device - 1];
    return card->lost ? GPU_IS_LOST : SUCCESS;
}

#define LOOK_UP(device)                       \
    struct card card;                         \
    int status = look_up((device), &card);    \
    if (status != SUCCESS)                    \
        return status

static int copy_text(char *out, unsigned size, const char *text)
{
    return (unsigned)snprintf(out, size, "%s", text) < size ? SUCCESS : INSUFFICIENT_SIZE;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
    struct card cards[MAX_CARDS];
    int found = read_cards(cards);
    *count = found < 0 ? 0 : found;
    return found < 0 ? DRIVER_NOT_LOADED : SUCCESS;
}

int nvmlInit_v2(void)
{
    unsigned count;
    return nvmlDeviceGetCount_v2(&count);
}

int nvmlInitWithFlags(unsigned flags) { return (void)flags, nvmlInit_v2(); }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int error) { return error ? "Simulated error" : "Success"; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, handle *device)
{
    LOOK_UP((handle)index + 1);
    *device = (handle)index + 1;
    return SUCCESS;
}

int nvmlDeviceGetUUID(handle device, char *out, unsigned size)
{
    LOOK_UP(device);
    return copy_text(out, size, card.uuid);
}

int nvmlDeviceGetName(handle device, char *out, unsigned size)
{
    LOOK_UP(device);
    return copy_text(out, size, card.model);
}

int nvmlDeviceGetMinorNumber(handle device, unsigned *minor)
{
    LOOK_UP(device);
    *minor = card.minor;
    return SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(handle device, struct pci *pci)
{
    LOOK_UP(device);
    *pci = (struct pci){.bus = card.minor + 1};
    snprintf(pci->bus_id, sizeof pci->bus_id, "00000000:%02X:00.0", pci->bus);
    return SUCCESS;
}

int nvmlDeviceGetMigMode(handle device, unsigned *current, unsigned *pending)
{
    LOOK_UP(device);
    *current = *pending = card.mig;
    return card.mig ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetMemoryInfo_v2(handle device, struct memory_v2 *memory)
{
    LOOK_UP(device);
    if (memory->version != MEMORY_V2)
        return ARGUMENT_VERSION_MISMATCH;
    if (card.no_memory_info || card.mig)
        return card.mig ? NO_PERMISSION : NOT_SUPPORTED;
    memory->total = card.memory_mib * MIB;
    memory->reserved = card.reserved_mib * MIB;
    memory->used = card.unmanaged_mib * MIB;
    unsigned long long taken = memory->reserved + memory->used;
    memory->free = taken < memory->total ? memory->total - taken : 0;
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(handle device, struct memory *memory)
{
    struct memory_v2 full = {.version = MEMORY_V2};
    int status = nvmlDeviceGetMemoryInfo_v2(device, &full);
    *memory = (struct memory){full.total, full.free, full.reserved + full.used};
    return status;
}

/* Unmanaged memory belongs to PID 1, which is always there and holds no slice. */
int nvmlDeviceGetComputeRunningProcesses_v3(handle device, unsigned *count, struct process *processes)
{
    LOOK_UP(device);
    if (card.mig)
        return NO_PERMISSION;
    unsigned room = *count;
    *count = card.unmanaged_mib > 0;
    if (room < *count)
        return INSUFFICIENT_SIZE;
    if (*count)
        processes[0] = (struct process){1, card.unmanaged_mib * MIB, ~0u, ~0u};
    return SUCCESS;
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(handle device, unsigned *count, struct process *processes)
{
    LOOK_UP(device);
    (void)processes;
    *count = 0;
    return SUCCESS;
}

int nvmlDeviceGetFieldValues(handle device, int count, struct field *fields)
{
    LOOK_UP(device);
    for (int i = 0; i < count; i++) {
        fields[i].type = 1; /* unsigned int */
        fields[i].result = fields[i].id == FIELD_RECOVERY_ACTION ? SUCCESS : NOT_SUPPORTED;
        fields[i].value = card.needs_reset;
    }
    return SUCCESS;
}

int nvmlEventSetCreate(struct event_set **set)
{
    *set = calloc(1, sizeof **set);
    return *set ? SUCCESS : INSUFFICIENT_SIZE;
}

int nvmlEventSetFree(struct event_set *set) { return free(set), SUCCESS; }

/* Events from before the registration are lost, as they are with the real driver. */
int nvmlDeviceRegisterEvents(handle device, unsigned long long types, struct event_set *set)
{
    LOOK_UP(device);
    if (types != EVENT_XID)
        return NOT_SUPPORTED;
    set->cards[device - 1].registered = 1;
    set->cards[device - 1].xids_seen = card.xids_raised;
    return SUCCESS;
}

int nvmlEventSetWait_v2(struct event_set *set, struct event *event, unsigned timeout_ms)
{
    for (unsigned waited = 0;; waited += POLL_MS) {
        struct card cards[MAX_CARDS];
        int count = read_cards(cards);
        for (int i = 0; i < count; i++) {
            if (set->cards[i].registered && cards[i].xid && set->cards[i].xids_seen != cards[i].xids_raised) {
                set->cards[i].xids_seen = cards[i].xids_raised;
                *event = (struct event){(handle)i + 1, EVENT_XID, cards[i].xid, ~0u, ~0u};
                return SUCCESS;
            }
        }
        if (waited >= timeout_ms)
            return TIMEOUT;
        usleep(POLL_MS * 1000);
    }
}
