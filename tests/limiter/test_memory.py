"""One budget over every route to memory. tests/gpu runs the same on a real card."""

import os

import pynvml
import pytest

from tests.limiter.client import (
    BLOCK,
    MIB,
    ROUTES,
    card,
    cu,
    fill,
    free_all,
    free_mib,
    is_refused,
    new_pool,
    ok,
    on_card_mib,
    physical,
    placed,
    start,
    take,
)

LIMIT, ROOM, BLOCKS = 4000, 3744, 14
"""A context takes 256 MiB, which leaves room for 14 blocks of 256 MiB."""

STREAMS = pytest.mark.parametrize("per_thread", ["0", "1"], ids=["legacy-stream", "per-thread-stream"])


@pytest.fixture
def gpu(rig):
    return rig.slice(LIMIT).python()


@STREAMS
def test_every_route_stops_at_the_limit_and_gives_all_back(rig, per_thread):
    gpu = rig.slice(LIMIT).python(CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=per_thread)
    before = gpu(on_card_mib)
    for route in [*ROUTES, *ROUTES]:
        assert (route, gpu(fill, route)) == (route, BLOCKS)
        assert gpu(on_card_mib) - before <= ROOM
        gpu(free_all)
        assert (route, gpu(free_mib)) == (route, ROOM)
    assert "gpuslice" not in gpu.errors


def test_routes_share_the_one_budget(gpu):
    for route in ROUTES:
        gpu(take, route)
    assert gpu(fill, "linear") == BLOCKS - len(ROUTES)


def test_a_linked_program_is_refused_with_cudas_own_error(rig):
    assert rig.slice(LIMIT).use_gpu("info", "take=3746", "take=3744", "take=2", "info").finish() == [
        "3744 of 4000 MiB free",
        "take=3746: out of memory (CUDA error 2)",
        "take=3744: ok",
        "take=2: out of memory (CUDA error 2)",
        "0 of 4000 MiB free",
    ]


def test_absurd_sizes_are_refused_and_bad_calls_cost_nothing(gpu):
    def there():
        for size in (2**64 - 1, 2**64 - MIB, 2**63):
            assert cu.cuMemAlloc(size)[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
            assert cu.cuMemAllocAsync(size, 0)[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        assert cu.cuMemAllocPitch(2**40, 2**40, 4)[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        if "managed" in ROUTES:
            assert cu.cuMemAllocManaged(BLOCK, 0)[0] == cu.CUresult.CUDA_ERROR_INVALID_VALUE
        assert cu.cuMemFree(12345)[0] == cu.CUresult.CUDA_ERROR_INVALID_VALUE

    gpu(there)
    assert gpu(free_mib) == ROOM


def test_cuda_and_nvml_show_the_slice_as_the_card(gpu):
    def there():
        take("linear")
        old, new = (pynvml.nvmlDeviceGetMemoryInfo(card(), version) for version in (None, pynvml.nvmlMemory_v2))
        nvml = [[each.total, each.used, each.free] for each in (old, new)]
        return [[each // MIB for each in row] for row in ([*ok(cu.cuMemGetInfo()), ok(cu.cuDeviceTotalMem(0))], *nvml)]

    assert gpu(there) == [[3488, 4000, 4000], [4000, 512, 3488], [4000, 512, 3488]]


def test_a_context_is_charged_and_takes_its_memory_with_it(gpu):
    def there():
        ok(cu.cuDevicePrimaryCtxRetain(0))  # The same one again.
        seen = [free_mib()]
        second = ok(cu.cuCtxCreate(None, 0, 0))
        seen += [fill("linear"), is_refused(lambda: ok(cu.cuCtxCreate(None, 0, 0)))]
        ok(cu.cuCtxDestroy(second))
        seen += [fill("array")]
        ok(cu.cuDevicePrimaryCtxRelease(0))
        seen += [free_mib()]
        ok(cu.cuDevicePrimaryCtxRelease(0))
        start()
        seen += [fill("linear")]
        ok(cu.cuDevicePrimaryCtxReset(0))
        start()
        return [*seen, free_mib()]

    assert gpu(there) == [ROOM, BLOCKS - 1, True, BLOCKS, 160, BLOCKS, ROOM]


def test_mapped_memory_is_charged_until_it_is_released_and_unmapped(gpu):
    def there():
        first, second, on_host = physical(), physical(), physical(host=True)
        address = int(ok(cu.cuMemAddressReserve(3 * BLOCK, 0, 0, 0)))
        for at, handle in enumerate((first, on_host, second)):
            ok(cu.cuMemMap(address + at * BLOCK, BLOCK, 0, handle, 0))
            ok(cu.cuMemRelease(handle))
        again = ok(cu.cuMemRetainAllocationHandle(address))
        seen = [free_mib()]
        ok(cu.cuMemUnmap(address, 3 * BLOCK))
        seen += [free_mib()]
        ok(cu.cuMemRelease(again))
        return [*seen, free_mib()]

    assert gpu(there) == [ROOM - 512, ROOM - 256, ROOM]


def test_host_memory_costs_nothing_on_a_full_slice(gpu):
    def there():
        fill("linear")
        physical(host=True)
        ok(cu.cuMemAllocFromPoolAsync(BLOCK, new_pool(host=True), 0))
        return free_mib()

    assert gpu(there) == 160


def test_what_a_pool_keeps_is_charged_reused_and_reclaimed(gpu):
    def there():
        pool = new_pool(keeping=True)
        for _ in range(2):
            ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocFromPoolAsync(12 * BLOCK, pool, 0)), 0))
            ok(cu.cuStreamSynchronize(0))
        return free_mib(), fill("linear")

    assert gpu(there) == [ROOM - 3072, BLOCKS]


def test_a_pointer_stays_charged_after_its_pool_is_destroyed(gpu):
    def there():
        pool = new_pool()
        pointer = ok(cu.cuMemAllocFromPoolAsync(BLOCK, pool, 0))
        ok(cu.cuMemPoolDestroy(pool))
        before = free_mib()
        ok(cu.cuMemFree(pointer))
        return before, free_mib()

    assert gpu(there) == [ROOM - 256, ROOM]


@STREAMS
def test_a_graph_takes_its_memory_at_launch_and_within_the_limit(rig, per_thread):
    def there(on_default_stream):
        stream = 0 if on_default_stream else ok(cu.cuStreamCreate(0))
        ok(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
        ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocAsync(8 * BLOCK, stream)), stream))
        graph = ok(cu.cuGraphInstantiate(ok(cu.cuStreamEndCapture(stream)), 0))
        seen = [fill("linear"), is_refused(lambda: ok(cu.cuGraphLaunch(graph, stream)))]
        free_all()
        seen += [free_mib()]
        ok(cu.cuGraphLaunch(graph, stream))
        return [*seen, free_mib()]

    gpu = rig.slice(LIMIT).python(CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=per_thread)
    assert gpu(there, per_thread == "1") == [BLOCKS, True, ROOM, ROOM - 2048]


def test_a_graph_node_larger_than_the_slice_is_refused_at_once(gpu):
    def there(mib):
        graph, old, new = ok(cu.cuGraphCreate(0)), cu.CUDA_MEM_ALLOC_NODE_PARAMS(), cu.CUgraphNodeParams()
        new.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_MEM_ALLOC
        for node in (old, new.alloc):
            placed(node.poolProps)
            node.bytesize = mib * MIB
        return [
            is_refused(lambda: ok(cu.cuGraphAddMemAllocNode(graph, None, 0, old))),
            is_refused(lambda: ok(cu.cuGraphAddNode(graph, None, None, 0, new))),
        ]

    assert (gpu(there, 4096), gpu(there, 1024)) == ([True, True], [False, False])


def test_processes_share_the_budget_and_a_killed_one_gives_its_part_back(rig):
    shared = rig.slice(LIMIT)
    first, second = shared.use_gpu("take=2048", "hold"), shared.python()
    assert first.line() == "take=2048: ok"
    assert second(fill, "linear") == 5

    first.kill()
    assert second(fill, "linear") == 9


def test_what_one_process_frees_into_its_pool_another_can_have(rig):
    shared = rig.slice(LIMIT)
    first, second = shared.python(), shared.python()
    assert first(fill, "async") == BLOCKS - 1
    first(free_all)
    assert second(fill, "linear") == BLOCKS - 1


def test_neither_a_child_nor_closed_descriptors_confuse_who_is_alive(rig):
    def close_descriptors_and_fork():
        for name in os.listdir("/proc/self/fd"):  # noqa: PTH208
            if os.path.realpath(f"/proc/self/fd/{name}").endswith("/ledger"):
                os.close(int(name))
        with open(os.environ["LEDGER"], "rb"):  # noqa: PTH123
            pass
        if os.fork() == 0:
            os.closerange(3, 1024)
            os.read(0, 1)  # Until the test ends.
            os._exit(0)

    shared = rig.slice(LIMIT)
    parent, other = shared.python(LEDGER=str(shared.budget.folder / "ledger")), shared.python()
    parent(fill, "linear")
    parent(close_descriptors_and_fork)
    assert other(free_mib) == 160

    parent.kill()
    assert other(free_mib) == ROOM


def test_a_raised_limit_reaches_a_running_process(rig):
    growing = rig.slice(1024)
    gpu = growing.python()
    assert gpu(fill, "linear") == 3
    growing.budget.resize({rig.uuid: 2048})
    assert gpu(fill, "linear") == 4


def test_no_variable_lifts_the_limit(rig):
    opt_outs = {"CUDA_DISABLE_CONTROL": "true", "CUDA_DEVICE_MEMORY_LIMIT_0": "0m", "GPUSLICE_MEMORY_MIB": "99999"}
    assert rig.slice(LIMIT).python(**opt_outs)(fill, "linear") == BLOCKS
