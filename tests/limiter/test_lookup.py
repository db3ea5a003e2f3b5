"""However a program finds a function, it gets our hook for exactly that signature; and all else is left alone."""

import re
import subprocess
from pathlib import Path

import pytest

from nodeagent.limiter import hatch_build
from tests.limiter import headers
from tests.limiter.client import cu, fill, free_mib, is_refused, ok, physical, start


def finder():
    """Defines, there, what tells the file and the symbol of an address."""
    import ctypes

    global owner, look_up, libcuda
    libcuda = ctypes.CDLL("libcuda.so.1")

    def owner(address):
        info = (ctypes.c_char_p * 4)()
        ctypes.CDLL(None).dladdr(ctypes.cast(address, ctypes.c_void_p), info)
        return [info[0].decode().rpartition("/")[2], info[2].decode()] if address else None

    def look_up(through, base, version, flags):
        address = ctypes.c_void_p()
        getattr(libcuda, through)(base.encode(), ctypes.byref(address), version, ctypes.c_uint64(flags), None)
        return owner(address)


@pytest.fixture
def gpu(rig):
    program = rig.slice(4000).python()
    program(finder)
    return program


def test_dlsym_gives_each_hook(gpu):
    def there(names):
        return [owner(getattr(libcuda, name)) for name in names]

    names = [hook.name for hook in headers.hooks()]
    assert gpu(there, names) == [["libgpuslice.so", name] for name in names]
    assert gpu(there, ["cuInit"]) == [["libcuda.so.1", "cuInit"]]


@pytest.mark.parametrize("through", ["cuGetProcAddress", "cuGetProcAddress_v2"])
def test_get_proc_address_gives_the_hook_of_the_right_version_and_stream(gpu, through):
    def there(*arguments):
        return look_up(*arguments)

    for hook in headers.hooks():
        assert gpu(there, through, hook.base, hook.since, 2 if hook.per_thread else 0) == ["libgpuslice.so", hook.name]
    assert gpu(there, through, "cuMemAlloc", 13000, 2) == ["libgpuslice.so", "cuMemAlloc_v2"]
    assert gpu(there, through, "cuInit", 13000, 0) == ["libcuda.so.1", "cuInit"]
    assert gpu(there, through, "", 13000, 0) is None
    assert gpu.errors == ""


def test_a_signature_newer_than_the_limiter_is_passed_on_with_a_warning(gpu):
    def there():
        return look_up("cuGetProcAddress_v2", "cuMemAllocManaged", 99000, 0)

    assert gpu(there) == ["libcuda.so.1", "cuMemAllocManaged_v2"]
    assert "cuMemAllocManaged of CUDA version 99000 is unknown" in gpu.errors


def test_nvidias_runtime_finds_no_signature_that_we_lack(gpu):
    def there(path):
        import ctypes

        # It looks all its functions up, and then gives up on the simulated driver.
        return ctypes.CDLL(path).cudaGetDeviceCount(ctypes.byref(ctypes.c_int())) != 0

    assert gpu(there, str(next(headers.INCLUDE.parent.glob("lib/libcudart.so.*"))))
    assert gpu.errors == ""


def test_rtld_next_stays_relative_to_its_caller(gpu, tmp_path):
    def there(path):
        import ctypes

        probe = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        probe.next.restype = ctypes.c_void_p
        return [owner(probe.next(name)) for name in (b"gpuslice_probe", b"cuNoSuchThing", b"cuMemAlloc_v2")]

    source, probe = Path(__file__).with_name("next_probe.c"), tmp_path / "probe.so"
    subprocess.run([*hatch_build.compiler(), "-D_GNU_SOURCE", "-shared", "-fPIC", source, "-o", probe], check=True)
    assert gpu(there, str(probe)) == [None, None, ["libgpuslice.so", "cuMemAlloc_v2"]]


def test_until_cuda_is_used_it_opens_nothing(rig):
    idle = rig.slice(4000)
    for name in ("limits", "ledger"):
        (idle.budget.folder / name).unlink()
    program = idle.start(["cat", "/proc/self/maps", "/proc/self/status"])

    output = "\n".join(program.finish())
    assert ("libgpuslice" in output, "libcuda" in output, program.errors) == (True, False, "")


def test_with_no_driver_a_hook_returns_an_error(rig):
    def there():
        import ctypes

        return ctypes.CDLL(None).cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), 1024)

    assert rig.slice(4000).python(started=False, LD_LIBRARY_PATH="")(there) != 0


@pytest.mark.parametrize("name", ["limits", "ledger"])
@pytest.mark.parametrize("content", [None, b"", b"\2" + bytes(9000)], ids=["missing", "empty", "newer"])
def test_an_unusable_file_refuses_memory_and_says_why(rig, name, content):
    broken = rig.slice(4000)
    (broken.budget.folder / name).unlink()
    if content is not None:
        (broken.budget.folder / name).write_bytes(content)
    program = broken.use_gpu("take=1")

    assert program.process.wait() == 1
    assert re.search(f"gpuslice: .*{name}.* so GPU memory is refused", program.errors)
    assert "CUDA error 2" in program.errors


def test_each_device_has_its_own_limit_and_one_outside_the_slice_has_none(rig):
    def on_second():
        start(1)
        return fill("async")

    def on_second_from_first():
        return is_refused(lambda: physical(device=1)), is_refused(lambda: ok(cu.cuDevicePrimaryCtxRetain(1)))

    both = rig.slice(1024, 2048).python()
    assert (both(fill, "linear"), both(on_second)) == (3, 7)

    one = rig.slice(1024).python()
    assert (one(on_second_from_first), one(free_mib)) == ([True, True], 768)
    assert "CUDA device 1 is not in this container's slice" in one.errors


def test_a_stream_allocates_on_its_own_device(rig):
    def there():
        start(1)
        stream = ok(cu.cuStreamCreate(0))
        start(0)
        ok(cu.cuMemAllocAsync(2**30, stream))
        first = free_mib()
        start(1)
        return first, free_mib()

    assert rig.slice(1024, 2048).python()(there) == [768, 768]


def test_a_pitch_wider_than_usual_is_charged_too(rig):
    def there(rows):
        return is_refused(lambda: ok(cu.cuMemAllocPitch(512, rows * 1024, 16))), free_mib()

    gpu = rig.slice(1024).python()
    assert (gpu(there, 1024), gpu(there, 512)) == ([True, 768], [False, 256])
