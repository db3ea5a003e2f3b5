/* A small CUDA program, linked with -lcuda, that does what its arguments say on the first device. Only the step `rank`
 * needs anything of the simulation's, so it also runs on a real card. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "cuda_api.h"

CUresult cuInit(unsigned);
CUresult cuDevicePrimaryCtxRetain(CUcontext *, CUdevice);
CUresult cuCtxSetCurrent(CUcontext);
CUresult cuMemGetInfo_v2(size_t *, size_t *);
CUresult cuMemAlloc_v2(CUdeviceptr *, size_t);
CUresult cuMemFree_v2(CUdeviceptr);
CUresult cuModuleLoadData(CUmodule *, const void *);
CUresult cuModuleGetFunction(CUfunction *, CUmodule, const char *);
CUresult cuStreamCreate(CUstream *, unsigned);
CUresult cuStreamSynchronize(CUstream);
CUresult cuStreamBeginCapture_v2(CUstream, CUstreamCaptureMode);
CUresult cuStreamEndCapture(CUstream, CUgraph *);
CUresult cuGraphInstantiateWithFlags(CUgraphExec *, CUgraph, unsigned long long);
CUresult cuGraphLaunch(CUgraphExec, CUstream);
CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream,
                        void **, void **);

static const char USAGE[] =
    "usage: use-gpu STEP...\n"
    "  info             print the free and total memory\n"
    "  take=MIB         allocate that much, and keep it\n"
    "  await=MIB        the same, trying again for up to ten minutes\n"
    "  fill=MIB         allocate blocks of that size until one is refused\n"
    "  module=MIB       load a module with a global array of that size\n"
    "  churn=SECONDS    allocate and free at random\n"
    "  kernels=SECONDS  keep the device busy, and print the kernels done each second\n"
    "  graphs=SECONDS   the same, through a graph\n"
    "  bursts=SECONDS   as kernels, but idle for nine tenths of the time\n"
    "  rest=PERCENT     make later steps of kernels or graphs idle for that part of the time\n"
    "  device=INDEX     go on with another device\n"
    "  rank=JOB/RANKS   make later steps of kernels wait on the device, after each batch, for the job's other ranks\n"
    "  sleep=SECONDS    do nothing for that long\n"
    "  hold             wait to be stopped\n";

#define PTX_HEAD ".version 6.0\n.target sm_52\n.address_size 64\n"
static const char COUNT_DOWN[] = PTX_HEAD ".visible .entry count_down(.param .u64 steps) {\n"
                                          "  .reg .u64 left; .reg .u32 tick; .reg .pred more;\n"
                                          "  ld.param.u64 left, [steps];\n"
                                          "again:\n"
                                          "  mov.u32 tick, %clock;\n" /* Keeps the loop from being optimised away. */
                                          "  sub.u64 left, left, 1;\n"
                                          "  setp.ne.u64 more, left, 0;\n"
                                          "  @more bra again;\n"
                                          "  ret;\n"
                                          "}\n";
enum { KERNELS_PER_BATCH = 20, STEPS_PER_KERNEL = 1000000 };

static size_t rest_percent;
static struct { uint64_t job, ranks; } team;

static void must(CUresult status, const char *what)
{
    if (status == CUDA_SUCCESS)
        return;
    fprintf(stderr, "use-gpu: %s failed with CUDA error %d\n", what, status);
    exit(1);
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void launch_batch(CUfunction kernel, CUstream stream)
{
    uint64_t steps = STEPS_PER_KERNEL;
    for (int each = 0; each < KERNELS_PER_BATCH; each++)
        must(cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, stream, (void *[]){&steps}, NULL), "a launch");
}

static void keep_busy(double seconds, int through_graph, size_t resting)
{
    CUmodule module;
    CUfunction kernel, meet = NULL;
    CUstream stream;
    CUgraph graph;
    CUgraphExec ready = NULL;
    must(cuModuleLoadData(&module, COUNT_DOWN), "loading the kernel");
    must(cuModuleGetFunction(&kernel, module, "count_down"), "finding the kernel");
    if (team.ranks)
        must(cuModuleGetFunction(&meet, module, "meet"), "finding the simulated driver's kernel for ranks");
    must(cuStreamCreate(&stream, 0), "making a stream");
    if (through_graph) {
        must(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), "starting a capture");
        launch_batch(kernel, stream);
        must(cuStreamEndCapture(stream, &graph), "ending the capture");
        must(cuGraphInstantiateWithFlags(&ready, graph, 0), "making the graph");
    }
    long done = 0;
    for (double start = now(), told = start, fastest = 1; now() < start + seconds;) {
        double began = now();
        if (ready)
            must(cuGraphLaunch(ready, stream), "a graph launch");
        else
            launch_batch(kernel, stream);
        if (meet)
            must(cuLaunchKernel(meet, 1, 1, 1, 32, 1, 1, 0, stream, (void *[]){&team.job, &team.ranks}, NULL),
                 "a wait for the other ranks");
        must(cuStreamSynchronize(stream), "waiting for the device");
        done += KERNELS_PER_BATCH;
        /* By its fastest batch, so that a neighbour or a pause does not make it want less. */
        fastest = now() - began < fastest ? now() - began : fastest;
        if (resting)
            usleep(1e6 * fastest * resting / (100 - resting));
        if (now() >= told + 1)
            printf("%ld kernels after %.3f s\n", done, (told = now()) - start);
    }
}

static void churn(double seconds)
{
    CUdeviceptr held[8] = {0};
    long granted = 0, refused = 0;
    srand(getpid());
    puts("churning");
    for (double end = now() + seconds; now() < end;) {
        CUdeviceptr *block = &held[rand() % 8];
        if (*block) {
            must(cuMemFree_v2(*block), "a free");
            *block = 0;
        } else if (cuMemAlloc_v2(block, (size_t)(1 + rand() % 64) << 21) == CUDA_SUCCESS) {
            granted++;
        } else {
            *block = 0;
            refused++;
        }
    }
    printf("granted %ld, refused %ld\n", granted, refused);
}

static void report(const char *step, CUresult status)
{
    if (status == CUDA_SUCCESS)
        printf("%s: ok\n", step);
    else
        printf("%s: %s (CUDA error %d)\n", step, status == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "failed",
               status);
}

static void use_device(CUdevice device)
{
    CUcontext context;
    must(cuDevicePrimaryCtxRetain(&context, device), "making a context");
    must(cuCtxSetCurrent(context), "using the context");
}

static int perform(const char *step)
{
    size_t amount, job, free_bytes, total_bytes;
    CUdeviceptr block;
    if (strcmp(step, "info") == 0) {
        must(cuMemGetInfo_v2(&free_bytes, &total_bytes), "reading the memory");
        printf("%zu of %zu MiB free\n", free_bytes >> 20, total_bytes >> 20);
    } else if (sscanf(step, "take=%zu", &amount) == 1) {
        report(step, cuMemAlloc_v2(&block, amount << 20));
    } else if (sscanf(step, "await=%zu", &amount) == 1) {
        CUresult status;
        for (double end = now() + 600; (status = cuMemAlloc_v2(&block, amount << 20)) && now() < end;)
            usleep(100000);
        report(step, status);
    } else if (sscanf(step, "fill=%zu", &amount) == 1) {
        int blocks = 0;
        while (cuMemAlloc_v2(&block, amount << 20) == CUDA_SUCCESS)
            blocks++;
        printf("%s: %d blocks\n", step, blocks);
    } else if (sscanf(step, "module=%zu", &amount) == 1) {
        char ptx[256];
        snprintf(ptx, sizeof ptx, PTX_HEAD ".visible .global .b8 ballast[%zu];\n", amount << 20);
        report(step, cuModuleLoadData(&(CUmodule){NULL}, ptx));
    } else if (sscanf(step, "churn=%zu", &amount) == 1) {
        churn(amount);
    } else if (sscanf(step, "kernels=%zu", &amount) == 1 || sscanf(step, "graphs=%zu", &amount) == 1) {
        keep_busy(amount, step[0] == 'g', rest_percent);
    } else if (sscanf(step, "bursts=%zu", &amount) == 1) {
        keep_busy(amount, 0, 90);
    } else if (sscanf(step, "rest=%zu", &amount) == 1 && amount < 100) {
        rest_percent = amount;
    } else if (sscanf(step, "device=%zu", &amount) == 1) {
        use_device(amount);
    } else if (sscanf(step, "rank=%zu/%zu", &job, &amount) == 2) {
        team.job = job;
        team.ranks = amount;
    } else if (sscanf(step, "sleep=%zu", &amount) == 1) {
        sleep(amount);
    } else if (strcmp(step, "hold") == 0) {
        pause();
    } else {
        return 0;
    }
    return 1;
}

/* A container's first process ignores the signals that it has no handler for. */
static void stop(int number) { _exit(number == SIGTERM ? 0 : 1); }

int main(int count, char **steps)
{
    if (count < 2)
        return fputs(USAGE, stderr), 2;
    signal(SIGTERM, stop);
    setvbuf(stdout, NULL, _IOLBF, 0);
    must(cuInit(0), "finding a GPU");
    if (strncmp(steps[1], "device=", strlen("device=")) != 0)
        use_device(0);
    for (int each = 1; each < count; each++)
        if (!perform(steps[each]))
            return fprintf(stderr, "use-gpu: %s is no step\n%s", steps[each], USAGE), 2;
    return 0;
}
