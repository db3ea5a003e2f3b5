/* A simulated libcuda.so.1 that can enumerate devices. It allocates and runs nothing. */
#include "cards.h"

enum { SUCCESS = 0, NO_DEVICE = 100, INVALID_DEVICE = 101 };

static int look_up(int device, struct card *card)
{
    struct card cards[MAX_CARDS];
    if (device < 0 || device >= read_cards(cards))
        return INVALID_DEVICE;
    *card = cards[device];
    return SUCCESS;
}

int cuDeviceGetCount(int *count)
{
    struct card cards[MAX_CARDS];
    int found = read_cards(cards);
    *count = found < 0 ? 0 : found;
    return SUCCESS;
}

int cuInit(unsigned flags)
{
    struct card card;
    (void)flags;
    return look_up(0, &card) == SUCCESS ? SUCCESS : NO_DEVICE;
}

int cuDriverGetVersion(int *version)
{
    *version = 13000;
    return SUCCESS;
}

int cuDeviceGet(int *device, int ordinal)
{
    struct card card;
    *device = ordinal;
    return look_up(ordinal, &card);
}

int cuDeviceGetName(char *name, int size, int device)
{
    struct card card;
    int status = look_up(device, &card);
    if (status == SUCCESS)
        snprintf(name, size, "%s", card.model);
    return status;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device)
{
    struct card card;
    int status = look_up(device, &card);
    if (status == SUCCESS)
        *bytes = (card.memory_mib - card.reserved_mib) * MIB;
    return status;
}
