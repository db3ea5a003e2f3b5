/* Memory that the driver keeps on a program's behalf: its pools, and each device's memory for graphs.
 * These keep what is freed, so we charge what the driver says that they hold, not what was asked for. */
#pragma once

#include "slice.h"

/* Brings every pool's charge up to date. Returns `status`. */
CUresult pools_settle(CUresult status);

/* Has the pools hand back their spare memory, as the driver does on a full card, and then tries to charge. */
bool pools_trim_and_take(int share, uint64_t bytes);

/* Starts to watch a device's memory for graphs, and refuses a node that cannot fit. */
CUresult pools_expect_graph_memory(CUdevice device, uint64_t bytes);

/* Gives a graph its memory before it runs, and refuses the graph if that is too much. */
CUresult pools_admit_graph(CUgraphExec graph, CUstream stream);

void pools_after_fork(void);

/* A _ptsz call's stream, as the plain functions name it. */
static inline CUstream per_thread(CUstream stream) { return stream ? stream : CU_STREAM_PER_THREAD; }
