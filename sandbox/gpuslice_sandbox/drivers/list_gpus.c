/* Prints the cards that a container can see. It runs only if the loader finds both driver libraries. */
#include <stdio.h>

int cuInit(unsigned flags);
int cuDeviceGetCount(int *count);
int cuDeviceGetName(char *name, int size, int device);
int nvmlInit_v2(void);
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device);
int nvmlDeviceGetUUID(void *device, char *uuid, unsigned size);

int main(void)
{
    int count;
    if (cuInit(0) || cuDeviceGetCount(&count) || nvmlInit_v2())
        return fputs("no GPU found\n", stderr), 1;
    for (int index = 0; index < count; index++) {
        char name[96], uuid[96];
        void *device;
        if (cuDeviceGetName(name, sizeof name, index) || nvmlDeviceGetHandleByIndex_v2(index, &device) ||
            nvmlDeviceGetUUID(device, uuid, sizeof uuid))
            return fprintf(stderr, "cannot read GPU %d\n", index), 1;
        printf("%s %s\n", uuid, name);
    }
    return 0;
}
