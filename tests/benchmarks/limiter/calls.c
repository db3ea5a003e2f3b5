/* Prints nanoseconds: to the first allocation; then, unless given an argument, per launch and per allocate-and-free. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "cuda_api.h"

CUresult cuInit(unsigned);
CUresult cuDevicePrimaryCtxRetain(CUcontext *, CUdevice);
CUresult cuCtxSetCurrent(CUcontext);
CUresult cuMemAlloc_v2(CUdeviceptr *, size_t);
CUresult cuMemFree_v2(CUdeviceptr);
CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream,
                        void **, void **);

static double now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static CUresult launch(void) { return cuLaunchKernel(NULL, 1, 1, 1, 32, 1, 1, 0, NULL, NULL, NULL); }

static CUresult pair(void)
{
    CUdeviceptr block;
    CUresult status = cuMemAlloc_v2(&block, 4 << 20);
    return status ? status : cuMemFree_v2(block);
}

/* The fastest of many short batches, since whatever else the machine does only adds time. */
static double time_of(CUresult (*call)(void), int batch)
{
    double best = 1e18;
    for (int round = 0; round < 100; round++) {
        double start = now_ns();
        for (int each = 0; each < batch; each++)
            if (call() != CUDA_SUCCESS)
                exit(1);
        double each = (now_ns() - start) / batch;
        best = each < best ? each : best;
    }
    return best;
}

int main(int count, char **arguments)
{
    CUcontext context;
    if (count > 1 && (puts("ready"), fflush(stdout), getchar()) == EOF) /* So that a crowd starts together. */
        return 1;
    double start = now_ns();
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) || pair())
        return fprintf(stderr, "%s: CUDA failed\n", arguments[0]), 1;
    printf("%.0f\n", now_ns() - start);
    if (count > 1)
        return fflush(stdout), getchar(), 0;
    printf("%.1f\n%.1f\n", time_of(launch, 5000), time_of(pair, 200));
    return 0;
}
