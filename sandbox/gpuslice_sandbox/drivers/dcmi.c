/* A simulated libdcmi.so: the calls of inventory, health and vNPUs, with DCMI's names, layouts and errors.
 *
 * Card, logical and physical IDs all differ, as they may on a real machine, so that a mix-up shows. */
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, BAD_ARGUMENT = -8001, BAD_ID = -8007, NO_DEVICE = -8008, NOT_SUPPORTED = -8255 };
enum { MAX_NPUS = 64, FIRST_CARD = 10, VDIE = 1 };
enum { VNPUS = 52, ONE_VNPU = 0, LIST_VNPUS = 1, FIRST_VNPU = 100, VNPUS_PER_NPU = 16 };

struct npu {
    unsigned die[5], physical_id, bus, health;
    unsigned long long memory_mib, unmanaged_mib;
    int lost;
    char name[32];
};

struct chip_info { char type[32], name[32], version[32]; unsigned ai_cores; char npu_name[32]; };
struct hbm_info { uint64_t size; unsigned frequency; uint64_t used; int temperature; unsigned bandwidth; };
struct memory_info { uint64_t size, available; unsigned frequency; uint64_t pages[3]; unsigned use; char spare[60]; };
struct pcie_info { unsigned ids[4]; int domain; unsigned bus, device, function; char spare[32]; };
struct process { int pid; uint64_t bytes; };

_Static_assert(sizeof(struct chip_info) == 132 && sizeof(struct hbm_info) == 32 && sizeof(struct memory_info) == 112 &&
               sizeof(struct pcie_info) == 64 && sizeof(struct process) == 16, "the sizes of DCMI's own header");

static const char *folder(void)
{
    const char *named = getenv("SIMULATED_DRIVER");
    return named ? named : "/run/simulated-driver";
}

/* Returns how many there are, or -1 if there is no driver. They are read anew, so that a fault shows at once. */
static int read_npus(struct npu npus[MAX_NPUS])
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/npus", folder());
    FILE *file = fopen(path, "re");
    if (!file)
        return -1;
    int count = 0;
    struct npu n;
    while (count < MAX_NPUS &&
           fscanf(file, "%x-%x-%x-%x-%x %u %u %u %llu %llu %d %31[^\n]", n.die, n.die + 1, n.die + 2, n.die + 3,
                  n.die + 4, &n.physical_id, &n.bus, &n.health, &n.memory_mib, &n.unmanaged_mib, &n.lost,
                  n.name) == 12)
        npus[count++] = n;
    fclose(file);
    return count;
}

static int look_up(int card, int chip, struct npu *npu)
{
    struct npu npus[MAX_NPUS];
    if (chip != 0 || card < FIRST_CARD || card - FIRST_CARD >= read_npus(npus))
        return BAD_ID;
    *npu = npus[card - FIRST_CARD];
    return npu->lost ? NO_DEVICE : SUCCESS;
}

#define WITH_NPU(card, chip)                    \
    struct npu npu;                             \
    int status = look_up(card, chip, &npu);     \
    if (status != SUCCESS)                      \
        return status

static int has_hbm(const struct npu *npu) { return strstr(npu->name, "910") != NULL; }

int dcmi_init(void)
{
    struct npu npus[MAX_NPUS];
    return read_npus(npus) > 0 ? SUCCESS : NO_DEVICE;
}

int dcmi_get_card_list(int *count, int *cards, int room)
{
    struct npu npus[MAX_NPUS];
    *count = read_npus(npus);
    for (int i = 0; i < *count && i < room; i++)
        cards[i] = FIRST_CARD + i;
    return *count < 0 ? NO_DEVICE : *count > room ? BAD_ARGUMENT : SUCCESS;
}

int dcmi_get_device_num_in_card(int card, int *count)
{
    WITH_NPU(card, 0);
    *count = 1;
    return SUCCESS;
}

int dcmi_get_device_logic_id(int *logical, int card, int chip)
{
    WITH_NPU(card, chip);
    *logical = MAX_NPUS - 1 - (card - FIRST_CARD);
    return SUCCESS;
}

int dcmi_get_device_phyid_from_logicid(unsigned logical, unsigned *physical)
{
    WITH_NPU(FIRST_CARD + MAX_NPUS - 1 - (int)logical, 0);
    *physical = npu.physical_id;
    return SUCCESS;
}

int dcmi_get_device_chip_info_v2(int card, int chip, struct chip_info *info)
{
    WITH_NPU(card, chip);
    *info = (struct chip_info){.type = "Ascend", .version = "V1"};
    memcpy(info->name, npu.name, sizeof info->name);
    return SUCCESS;
}

int dcmi_get_device_hbm_info(int card, int chip, struct hbm_info *info)
{
    WITH_NPU(card, chip);
    *info = (struct hbm_info){.size = npu.memory_mib, .used = npu.unmanaged_mib};
    return has_hbm(&npu) && npu.memory_mib ? SUCCESS : NOT_SUPPORTED;
}

int dcmi_get_device_memory_info_v3(int card, int chip, struct memory_info *info)
{
    WITH_NPU(card, chip);
    *info = (struct memory_info){.size = npu.memory_mib, .available = npu.memory_mib - npu.unmanaged_mib};
    return !has_hbm(&npu) && npu.memory_mib ? SUCCESS : NOT_SUPPORTED;
}

int dcmi_get_device_health(int card, int chip, unsigned *health)
{
    WITH_NPU(card, chip);
    *health = npu.health;
    return SUCCESS;
}

int dcmi_get_device_die_v2(int card, int chip, int type, unsigned die[5])
{
    WITH_NPU(card, chip);
    memcpy(die, npu.die, sizeof npu.die);
    return type == VDIE ? SUCCESS : NOT_SUPPORTED;
}

int dcmi_get_device_pcie_info_v2(int card, int chip, struct pcie_info *info)
{
    WITH_NPU(card, chip);
    *info = (struct pcie_info){.bus = npu.bus};
    return SUCCESS;
}

struct vnpu_list { unsigned count, ids[32]; char rest[228]; };
struct vnpu_query { unsigned id; struct { char name[16]; unsigned status, is_container_used; uint64_t rest[29]; } info; };

/* A vNPU is a file, with its template and whether a container uses it. Returns whether this NPU has that one. */
static int find_vnpu(const struct npu *npu, unsigned id, char path[PATH_MAX], struct vnpu_query *found)
{
    snprintf(path, PATH_MAX, "%s/vnpu-%u", folder(), id);
    FILE *file = id >= FIRST_VNPU && (id - FIRST_VNPU) / VNPUS_PER_NPU == npu->physical_id ? fopen(path, "re") : NULL;
    if (!file)
        return 0;
    *found = (struct vnpu_query){.id = id};
    int fields = fscanf(file, "%15s %u", found->info.name, &found->info.is_container_used);
    fclose(file);
    return fields == 2;
}

int dcmi_get_device_info(int card, int chip, int topic, unsigned question, void *answer, unsigned *size)
{
    WITH_NPU(card, chip);
    char path[PATH_MAX];
    if (topic == VNPUS && question == LIST_VNPUS && *size == sizeof(struct vnpu_list)) {
        struct vnpu_list list = {0};
        struct vnpu_query found;
        for (unsigned i = 0; i < VNPUS_PER_NPU; i++)
            if (find_vnpu(&npu, FIRST_VNPU + VNPUS_PER_NPU * npu.physical_id + i, path, &found))
                list.ids[list.count++] = found.id;
        *(struct vnpu_list *)answer = list;
        return SUCCESS;
    }
    struct vnpu_query *query = answer;
    if (topic != VNPUS || question != ONE_VNPU || *size != sizeof *query)
        return BAD_ARGUMENT;
    return find_vnpu(&npu, query->id, path, query) ? SUCCESS : BAD_ARGUMENT;
}

/* Also one that is in use, so that no caller comes to count on a refusal. */
int dcmi_set_destroy_vdevice(int card, int chip, unsigned id)
{
    WITH_NPU(card, chip);
    char path[PATH_MAX];
    struct vnpu_query found;
    return find_vnpu(&npu, id, path, &found) && remove(path) == 0 ? SUCCESS : BAD_ARGUMENT;
}

/* Unmanaged memory belongs to PID 1, as in the simulated NVML. */
int dcmi_get_device_resource_info(int card, int chip, struct process *processes, int *count)
{
    WITH_NPU(card, chip);
    *count = npu.unmanaged_mib > 0;
    processes[0] = (struct process){1, npu.unmanaged_mib << 20};
    return SUCCESS;
}
