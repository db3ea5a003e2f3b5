"""Container images for the sandbox: Python with NVIDIA's bindings, and one program on another C library."""

import sys
import sysconfig
from importlib.metadata import distribution
from pathlib import Path

from gpuslice_sandbox import image
from tests.limiter import client

PYTHON = [str(Path(sys.executable).resolve()), "-B", "/app/client.py"]
_UNNEEDED = {"site-packages", "dist-packages", "test", "idlelib", "tkinter", "lib2to3", "ensurepip", "__pycache__"}


def _load(sandbox, folder, name, files):
    image.write_archive(folder / f"{name}.tar", [f"localhost/{name}:dev"], files)
    sandbox.load_image(folder / f"{name}.tar")
    return f"localhost/{name}:dev"


def python(sandbox, folder):
    """This very interpreter, at the same path."""
    library = Path(sysconfig.get_path("stdlib"))
    modules = [path for path in library.rglob("*.py") if _UNNEEDED.isdisjoint(path.relative_to(library).parts)]
    packages = {
        f"/app/{path}": Path(path.locate())
        for name in ("cuda-bindings", "cuda-pathfinder", "nvidia-ml-py")
        for path in distribution(name).files
        if path.suffix in (".py", ".so") and not path.name.startswith(("runtime", "nvml."))
    }
    compiled = {str(path): path for path in (Path(PYTHON[0]), *library.glob("lib-dynload/*.so"))}
    compiled |= {name: path for name, path in packages.items() if path.name.startswith("driver.")}
    compiled["/lib/libdl.so.2"] = image.library_folder() / "libdl.so.2"  # The bindings load it by name.
    files = {str(path): path for path in modules} | packages | {PYTHON[-1]: Path(client.__file__)}
    return _load(sandbox, folder, "python", files | image.with_libraries(compiled))


def hello(sandbox, folder, name, libc):
    return _load(sandbox, folder, name, {"/hello": libc.hello(folder)} | {str(path): path for path in libc.files})
