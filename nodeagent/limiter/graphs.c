/* Graphs that allocate. A node only names an amount; the memory is taken when the graph is uploaded or launched. */
#include "driver.h"
#include "pools.h"

static CUresult expect(const CUmemPoolProps *place, size_t bytes)
{
    CUdevice device;
    return is_on_device(&place->location, &device) ? pools_expect_graph_memory(device, bytes) : CUDA_SUCCESS;
}

static CUresult expect_node(const CUgraphNodeParams *what)
{
    bool allocates = what && what->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC;
    return allocates ? expect(&what->alloc.poolProps, what->alloc.bytesize) : CUDA_SUCCESS;
}

CUresult cuGraphAddMemAllocNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                                CUDA_MEM_ALLOC_NODE_PARAMS *what)
{
    CUresult status = what ? expect(&what->poolProps, what->bytesize) : CUDA_SUCCESS;
    return status ? status : driver()->cuGraphAddMemAllocNode(node, graph, after, count, what);
}

CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                        CUgraphNodeParams *what)
{
    CUresult status = expect_node(what);
    return status ? status : driver()->cuGraphAddNode(node, graph, after, count, what);
}

#define ADDS_NODE_WITH_EDGES(name)                                                                               \
    CUresult name(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *edges, \
                  size_t count, CUgraphNodeParams *what)                                                         \
    {                                                                                                            \
        CUresult status = expect_node(what);                                                                     \
        return status ? status : driver()->name(node, graph, after, edges, count, what);                         \
    }

ADDS_NODE_WITH_EDGES(cuGraphAddNode_v2)
ADDS_NODE_WITH_EDGES(cuGraphAddNode_v3)

static CUresult upload(CUgraphExec graph, CUstream stream)
{
    CUresult status = pools_admit_graph(graph, stream);
    return status ? status : driver()->cuGraphUpload(graph, stream);
}

CUresult cuGraphUpload(CUgraphExec graph, CUstream stream) { return upload(graph, stream); }
CUresult cuGraphUpload_ptsz(CUgraphExec graph, CUstream stream) { return upload(graph, per_thread(stream)); }
