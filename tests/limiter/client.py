"""A CUDA program for tests to steer, through NVIDIA's own bindings. It runs each function that it is sent.

It is also copied into a container, so it imports nothing of ours.
"""

import json
import os
import sys
import traceback

import pynvml
from cuda.bindings import driver as cu

MIB = 2**20
BLOCK = 256 * MIB
FLOAT = cu.CUarray_format.CU_AD_FORMAT_FLOAT
kept = []
"""What frees each block that `take` has allocated."""


class OutOfMemory(Exception):
    pass


def ok(reply):
    status, *values = reply
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise OutOfMemory
    assert status == cu.CUresult.CUDA_SUCCESS, status
    return values[0] if len(values) == 1 else values


def is_refused(function, *arguments):
    try:
        function(*arguments)
    except OutOfMemory:
        return True
    return False


def start(device=0):
    ok(cu.cuInit(0))
    ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(device))))


def free_mib():
    return ok(cu.cuMemGetInfo())[0] // MIB


def card():
    pynvml.nvmlInit()
    uuid = bytes(ok(cu.cuDeviceGetUuid(ok(cu.cuCtxGetDevice()))).bytes).hex()
    return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid[:8]}-{uuid[8:12]}-{uuid[12:16]}-{uuid[16:20]}-{uuid[20:]}")


def on_card_mib():
    """What all processes hold, by the driver's own books, which the limiter does not touch."""
    return sum(each.usedGpuMemory for each in pynvml.nvmlDeviceGetComputeRunningProcesses(card())) // MIB


def placed(properties, host=False, device=0):
    kinds = cu.CUmemLocationType
    properties.location.type = kinds.CU_MEM_LOCATION_TYPE_HOST_NUMA if host else kinds.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = device
    kind = "allocType" if isinstance(properties, cu.CUmemPoolProps) else "type"
    setattr(properties, kind, cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED)
    return properties


def new_pool(keeping=False, **place):
    pool = ok(cu.cuMemPoolCreate(placed(cu.CUmemPoolProps(), **place)))
    if keeping:  # As PyTorch has it.
        threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        ok(cu.cuMemPoolSetAttribute(pool, threshold, cu.cuuint64_t(2**64 - 1)))
    return pool


def physical(size=BLOCK, **place):
    return ok(cu.cuMemCreate(size, placed(cu.CUmemAllocationProp(), **place), 0))


def shape(kind, **fields):
    descriptor = kind()
    for name, value in (fields | {"Format": FLOAT, "NumChannels": 4}).items():
        setattr(descriptor, name, value)
    return descriptor


def _free_async(pointer):
    ok(cu.cuMemFreeAsync(pointer, 0))
    return cu.cuStreamSynchronize(0)


def _mapped():
    handle, address = physical(), ok(cu.cuMemAddressReserve(BLOCK, 0, 0, 0))
    ok(cu.cuMemMap(address, BLOCK, 0, handle, 0))
    ok(cu.cuMemRelease(handle))
    return address


# How each allocates 256 MiB, and how it frees them.
ROUTES = {
    "linear": (lambda: ok(cu.cuMemAlloc(BLOCK)), cu.cuMemFree),
    "pitched": (lambda: ok(cu.cuMemAllocPitch(16000, 16384, 4))[0], cu.cuMemFree),
    "managed": (lambda: ok(cu.cuMemAllocManaged(BLOCK, 1)), cu.cuMemFree),
    "async": (lambda: ok(cu.cuMemAllocAsync(BLOCK, 0)), _free_async),
    "pool": (lambda: ok(cu.cuMemAllocFromPoolAsync(BLOCK, new_pool(), 0)), _free_async),
    "virtual": (_mapped, lambda address: cu.cuMemUnmap(address, BLOCK)),
    "array": (
        lambda: ok(cu.cuArrayCreate(shape(cu.CUDA_ARRAY_DESCRIPTOR, Width=4096, Height=4096))),
        cu.cuArrayDestroy,
    ),
    "array-3d": (
        lambda: ok(cu.cuArray3DCreate(shape(cu.CUDA_ARRAY3D_DESCRIPTOR, Width=256, Height=256, Depth=256))),
        cu.cuArrayDestroy,
    ),
    "mipmapped": (  # Its three levels come to 252 MiB.
        lambda: ok(cu.cuMipmappedArrayCreate(shape(cu.CUDA_ARRAY3D_DESCRIPTOR, Width=4096, Height=3072), 3)),
        cu.cuMipmappedArrayDestroy,
    ),
}
if os.environ.get("GPUSLICE_SKIP_MANAGED") == "1":  # Some hosts of shared cards ask that none be taken.
    del ROUTES["managed"]


def take(route):
    allocate, free = ROUTES[route]
    block = allocate()
    kept.append(lambda: ok(free(block)))


def fill(route):
    """Returns how many blocks it got. It gives up at 8 GiB, so a limiter that fails cannot exhaust a real card."""
    return next(count for count in range(32) if is_refused(take, route))


def free_all():
    while kept:
        kept.pop()()


def _serve():
    for line in sys.stdin:
        name, source, path, arguments = json.loads(line)
        try:
            exec(compile(source, path, "exec"), globals())
            reply = {"result": globals()[name](*arguments)}
        except BaseException:
            reply = {"error": traceback.format_exc()}
        print(json.dumps(reply), flush=True)
    os._exit(0)


if __name__ == "__main__":
    _serve()
