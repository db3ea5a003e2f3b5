/* A simulated libdcmi.so: the calls of inventory and health, with DCMI's names, layouts and errors.
 *
 * Card, logical and physical IDs all differ, as they may on a real machine, so that a mix-up shows. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, BAD_ARGUMENT = -8001, BAD_ID = -8007, NO_DEVICE = -8008, NOT_SUPPORTED = -8255 };
enum { MAX_NPUS = 64, FIRST_CARD = 10, VDIE = 1 };
enum { VNPUS = 52, ONE_VNPU = 0, LIST_VNPUS = 1, FIRST_VNPU = 100 };

struct npu {
    unsigned die[5], physical_id, bus, health;
    unsigned long long memory_mib, unmanaged_mib;
    int lost;
    char stray_vnpu[16], name[32];
};

struct chip_info { char type[32], name[32], version[32]; unsigned ai_cores; char npu_name[32]; };
struct hbm_info { uint64_t size; unsigned frequency; uint64_t used; int temperature; unsigned bandwidth; };
struct memory_info { uint64_t size, available; unsigned frequency; uint64_t pages[3]; unsigned use; char spare[60]; };
struct pcie_info { unsigned ids[4]; int domain; unsigned bus, device, function; char spare[32]; };
struct process { int pid; uint64_t bytes; };

_Static_assert(sizeof(struct chip_info) == 132 && sizeof(struct hbm_info) == 32 && sizeof(struct memory_info) == 112 &&
               sizeof(struct pcie_info) == 64 && sizeof(struct process) == 16, "the sizes of DCMI's own header");

/* Returns how many there are, or -1 if there is no driver. They are read anew, so that a fault shows at once. */
static int read_npus(struct npu npus[MAX_NPUS])
{
    const char *folder = getenv("SIMULATED_DRIVER");
    char path[4096];
    snprintf(path, sizeof path, "%s/npus", folder ? folder : "/run/simulated-driver");
    FILE *file = fopen(path, "re");
    if (!file)
        return -1;
    int count = 0;
    struct npu n;
    while (count < MAX_NPUS &&
           fscanf(file, "%x-%x-%x-%x-%x %u %u %u %llu %llu %d %15s %31[^\n]", n.die, n.die + 1, n.die + 2, n.die + 3,
                  n.die + 4, &n.physical_id, &n.bus, &n.health, &n.memory_mib, &n.unmanaged_mib, &n.lost,
                  n.stray_vnpu, n.name) == 13)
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

/* The only vNPU there can be is one that its container has left behind. */
int dcmi_get_device_info(int card, int chip, int topic, unsigned question, void *answer, unsigned *size)
{
    WITH_NPU(card, chip);
    int has_one = strcmp(npu.stray_vnpu, "-") != 0;
    unsigned id = FIRST_VNPU + 16 * npu.physical_id;
    if (topic == VNPUS && question == LIST_VNPUS && *size == sizeof(struct vnpu_list)) {
        *(struct vnpu_list *)answer = (struct vnpu_list){.count = has_one, .ids = {id}};
        return SUCCESS;
    }
    struct vnpu_query *query = answer;
    if (topic != VNPUS || question != ONE_VNPU || *size != sizeof *query || !has_one || query->id != id)
        return BAD_ARGUMENT;
    *query = (struct vnpu_query){.id = id};
    memcpy(query->info.name, npu.stray_vnpu, sizeof query->info.name);
    return SUCCESS;
}

/* Unmanaged memory belongs to PID 1, as in the simulated NVML. */
int dcmi_get_device_resource_info(int card, int chip, struct process *processes, int *count)
{
    WITH_NPU(card, chip);
    *count = npu.unmanaged_mib > 0;
    processes[0] = (struct process){1, npu.unmanaged_mib << 20};
    return SUCCESS;
}
