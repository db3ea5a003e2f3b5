/* Compute. The agent measures what the slice has used, and pauses its launches while it is ahead of its share. */
#include <time.h>

#include "driver.h"
#include "ledger.h"
#include "pools.h"
#include "slice.h"

/* In short naps, because the agent ends a pause early when the neighbours go idle. */
__attribute__((cold, noinline)) static void sit_out_pause(void)
{
    CUdevice device;
    int share;
    if (!is_ahead(limits()->any_paused_until) || driver()->cuCtxGetDevice(&device) || share_of(device, &share))
        return;
    while (is_ahead(limits()->shares[share].paused_until)) {
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
        ledger_count_launch(); /* One that waits still wants the device. */
    }
}

static inline void wait_for_turn(void)
{
    ledger_count_launch();
    if (__builtin_expect(atomic_load_explicit(&limits()->any_paused_until, memory_order_relaxed) != 0, 0))
        sit_out_pause();
}

#define LAUNCH(name, parameters, arguments) \
    CUresult name parameters                \
    {                                       \
        wait_for_turn();                    \
        return driver()->name arguments;    \
    }

#define KERNEL_ARGUMENTS kernel, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, arguments
#define CONFIGURED (const CUlaunchConfig *config, CUfunction kernel, void **arguments, void **extra)

LAUNCH(cuLaunchKernel, (KERNEL_PARAMETERS, void **extra), (KERNEL_ARGUMENTS, extra))
LAUNCH(cuLaunchKernel_ptsz, (KERNEL_PARAMETERS, void **extra), (KERNEL_ARGUMENTS, extra))
LAUNCH(cuLaunchKernelEx, CONFIGURED, (config, kernel, arguments, extra))
LAUNCH(cuLaunchKernelEx_ptsz, CONFIGURED, (config, kernel, arguments, extra))
LAUNCH(cuLaunchCooperativeKernel, (KERNEL_PARAMETERS), (KERNEL_ARGUMENTS))
LAUNCH(cuLaunchCooperativeKernel_ptsz, (KERNEL_PARAMETERS), (KERNEL_ARGUMENTS))
LAUNCH(cuLaunchCooperativeKernelMultiDevice, (CUDA_LAUNCH_PARAMS *launches, unsigned count, unsigned flags),
       (launches, count, flags))
LAUNCH(cuLaunch, (CUfunction kernel), (kernel))
LAUNCH(cuLaunchGrid, (CUfunction kernel, int width, int height), (kernel, width, height))
LAUNCH(cuLaunchGridAsync, (CUfunction kernel, int width, int height, CUstream stream), (kernel, width, height, stream))

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream)
{
    wait_for_turn();
    CUresult status = pools_admit_graph(graph, stream);
    return status ? status : driver()->cuGraphLaunch(graph, stream);
}

CUresult cuGraphLaunch_ptsz(CUgraphExec graph, CUstream stream)
{
    wait_for_turn();
    CUresult status = pools_admit_graph(graph, per_thread(stream));
    return status ? status : driver()->cuGraphLaunch_ptsz(graph, stream);
}
