/* The simulated libcuda.so.1: kernels and graphs. A kernel takes as many nanoseconds as its first argument says.
 * The one named "meet" takes a job and its number of ranks, and spins until they have all come, as NCCL's do. */
#include <string.h>

#include "cuda_state.h"

#define LONGEST_QUEUE_NS 200000000ULL /* A launch blocks while the queue is full. */
#define MEET ((CUfunction)UINTPTR_MAX)
enum { MEETING_POLL_US = 500 };

/* A module's global array takes device memory through no allocation call, as it does on a real card. */
CUresult cuModuleLoadData(CUmodule *module, const void *ptx)
{
    const char *array = strstr(ptx, ".global .b8");
    const char *size = array ? strchr(array, '[') : NULL;
    CUdeviceptr name = 1;
    CUresult status = size ? allocate_in_context(strtoull(size + 1, NULL, 10), &name) : CUDA_SUCCESS;
    *module = (CUmodule)name;
    return status;
}

CUresult cuModuleGetFunction(CUfunction *kernel, CUmodule module, const char *name)
{
    *kernel = name && strcmp(name, "meet") == 0 ? MEET : (CUfunction)module;
    return name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static void wait_until_queue_is(CUcontext context, uint64_t longest_ns)
{
    for (;;) {
        struct backlog left = usage_queue(card_of(context->device), 0);
        if (left.work_ns <= longest_ns && (longest_ns || !left.meetings))
            return;
        usleep(left.work_ns > longest_ns ? (left.work_ns - longest_ns) / 1000 : MEETING_POLL_US);
    }
}

static CUresult meet(void **arguments, CUstream handle)
{
    CUstream stream = stream_of(handle);
    if (!stream->context || stream->capture)
        return stream->context ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_ERROR_INVALID_CONTEXT;
    while (!usage_meet(card_of(stream->context->device), *(uint64_t *)arguments[0], *(uint64_t *)arguments[1]))
        usleep(MEETING_POLL_US);
    return CUDA_SUCCESS;
}

static CUresult run(uint64_t work_ns, CUstream handle)
{
    CUstream stream = stream_of(handle);
    if (!stream->context)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (stream->capture)
        stream->capture->work_ns += work_ns;
    else if (work_ns && usage_queue(card_of(stream->context->device), work_ns).work_ns > LONGEST_QUEUE_NS)
        wait_until_queue_is(stream->context, LONGEST_QUEUE_NS);
    return CUDA_SUCCESS;
}

static uint64_t work_of(void **arguments) { return arguments ? *(uint64_t *)arguments[0] : 0; }

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define KERNEL                                                                                                \
    CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y, \
        unsigned block_z, unsigned shared_bytes, CUstream stream, void **arguments
#define CONFIGURED const CUlaunchConfig *config, CUfunction kernel, void **arguments, void **extra

CUresult cuLaunchKernel(KERNEL, void **extra)
{
    return kernel == MEET ? meet(arguments, stream) : run(work_of(arguments), stream);
}

CUresult cuLaunchKernel_ptsz(KERNEL, void **extra) { return run(work_of(arguments), per_thread(stream)); }
CUresult cuLaunchCooperativeKernel(KERNEL) { return run(work_of(arguments), stream); }
CUresult cuLaunchCooperativeKernel_ptsz(KERNEL) { return run(work_of(arguments), per_thread(stream)); }

/* These ignore the stream that they are given. */
CUresult cuLaunchKernelEx(CONFIGURED) { return run(work_of(arguments), NULL); }
CUresult cuLaunchKernelEx_ptsz(CONFIGURED) { return run(work_of(arguments), CU_STREAM_PER_THREAD); }
CUresult cuLaunch(CUfunction kernel) { return run(0, NULL); }
CUresult cuLaunchGrid(CUfunction kernel, int width, int height) { return run(0, NULL); }
CUresult cuLaunchGridAsync(CUfunction kernel, int width, int height, CUstream stream) { return run(0, NULL); }

CUresult cuLaunchCooperativeKernelMultiDevice(CUDA_LAUNCH_PARAMS *launches, unsigned count, unsigned flags)
{
    return run(0, NULL);
}

/* A process has one queue on a card, so every wait is for all of its work. */
CUresult cuCtxSynchronize_v2(CUcontext context)
{
    if (!context && !(context = current_context()))
        return CUDA_ERROR_INVALID_CONTEXT;
    wait_until_queue_is(context, 0);
    shrink_pools();
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream handle)
{
    CUstream stream = stream_of(handle);
    return stream->capture ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : cuCtxSynchronize_v2(stream->context);
}

CUresult cuStreamSynchronize_ptsz(CUstream stream) { return cuStreamSynchronize(per_thread(stream)); }
CUresult cuCtxSynchronize(void) { return cuCtxSynchronize_v2(NULL); }
CUresult cuEventSynchronize(CUevent event) { return cuCtxSynchronize_v2(NULL); }

CUresult cuGraphCreate(CUgraph *graph, unsigned flags)
{
    static struct CUgraph_st created[1024];
    static int count;
    LOCKED;
    IN_CONTEXT;
    if (count == 1024)
        return CUDA_ERROR_OUT_OF_MEMORY;
    (*graph = &created[count++])->device = context->device;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode)
{
    return stream ? cuGraphCreate(&stream_of(stream)->capture, 0) : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    *graph = stream_of(stream)->capture;
    stream_of(stream)->capture = NULL;
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuStreamBeginCapture_v2_ptsz(CUstream stream, CUstreamCaptureMode mode)
{
    return cuStreamBeginCapture_v2(per_thread(stream), mode);
}

CUresult cuStreamEndCapture_ptsz(CUstream stream, CUgraph *graph)
{
    return cuStreamEndCapture(per_thread(stream), graph);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    *status = stream_of(stream)->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

#define NEW_NODE CUgraphNode *node, CUgraph graph, const CUgraphNode *after

CUresult cuGraphAddMemAllocNode(NEW_NODE, size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *what)
{
    graph->bytes += what->bytesize;
    *node = (CUgraphNode)graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddNode(NEW_NODE, size_t count, CUgraphNodeParams *what)
{
    graph->bytes += what->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC ? what->alloc.bytesize : 0;
    *node = (CUgraphNode)graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddNode_v2(NEW_NODE, const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *what)
{
    return cuGraphAddNode(node, graph, after, count, what);
}

CUresult cuGraphAddNode_v3(NEW_NODE, const CUgraphEdgeData *edges, size_t count, CUgraphNodeParams *what)
{
    return cuGraphAddNode(node, graph, after, count, what);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph, unsigned long long flags)
{
    *ready = (CUgraphExec)graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphUpload(CUgraphExec ready, CUstream stream) { return back_graph((CUgraph)ready); }
CUresult cuGraphUpload_ptsz(CUgraphExec ready, CUstream stream) { return back_graph((CUgraph)ready); }

CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream)
{
    CUresult status = back_graph((CUgraph)ready);
    return status ? status : run(((CUgraph)ready)->work_ns, stream);
}

CUresult cuGraphLaunch_ptsz(CUgraphExec ready, CUstream stream) { return cuGraphLaunch(ready, per_thread(stream)); }
