"""Gets the cluster's programs, once per user: Kubernetes, etcd and runc from conda-forge, containerd from Debian."""

import fcntl
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import rattler

from gpuslice_sandbox.errors import SandboxError
from gpuslice_sandbox.shell import Progress, run

DEFAULT_KUBERNETES = "1.34"
_FIRST_CONTAINERD_WITH_CDI = (1, 7, 2)
_SUITES_BY_CONTAINERD = {"1": "trixie", "2": "sid"}


def cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuslice"


@contextmanager
def filling(folder: Path) -> Iterator[bool]:
    """Yields whether `folder` has yet to be filled. A lock and a mark make an interrupted download harmless."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        mark = folder / ".complete"
        if mark.exists():
            yield False
            return
        shutil.rmtree(folder, ignore_errors=True)
        yield True
        mark.touch()


def kubernetes_version() -> str:
    version = os.environ.get("GPUSLICE_KUBERNETES", DEFAULT_KUBERNETES)
    if not re.fullmatch(r"1\.\d+(\.\d+)?", version):
        raise SandboxError(f"GPUSLICE_KUBERNETES={version} is no version; write {DEFAULT_KUBERNETES}, say")
    return version


async def kubernetes(progress: Progress) -> Path:
    """The folder that has the Kubernetes programs, etcd, runc and helm."""
    version = kubernetes_version()
    packages = [f"kubernetes-{part}={version}" for part in ("server", "node", "client")]
    return await from_conda_forge(f"kubernetes-{version}", [*packages, "etcd", "runc", "kubernetes-helm"], progress)


async def from_conda_forge(name: str, packages: list[str], progress: Progress) -> Path:
    """The folder that has the programs of `packages`, which are cached together under `name`."""
    prefix = cache() / name
    with filling(prefix) as empty:
        if empty:
            try:
                progress(f"Looking up {', '.join(packages)} on conda-forge")
                machine = rattler.VirtualPackage.detect()
                records = await rattler.solve(["conda-forge"], list(packages), virtual_packages=machine)
                megabytes = sum(record.size or 0 for record in records) // 10**6
                progress(f"Downloading {len(records)} packages, {megabytes} MB, into {prefix} (first time only)")
                await rattler.install(records, prefix, cache_dir=cache() / "packages", show_progress=False)
            except Exception as error:  # rattler's errors share no base class.
                raise SandboxError(f"cannot get {name} from conda-forge: {error}") from error
    return prefix / "bin"


def containerd(progress: Progress) -> Path:
    """The folder that has a containerd that can do CDI, with its shim and ctr."""
    if major := os.environ.get("GPUSLICE_CONTAINERD"):
        if major not in _SUITES_BY_CONTAINERD:
            choice = " or ".join(_SUITES_BY_CONTAINERD)
            raise SandboxError(f"GPUSLICE_CONTAINERD={major} is not on offer; write {choice}")
        return _debians_containerd(cache() / f"containerd-{major}", _SUITES_BY_CONTAINERD[major], progress)
    installed = shutil.which("containerd")
    if installed and _does_cdi(Path(installed)):
        return Path(installed).parent
    return _debians_containerd(cache() / "containerd", None, progress)


def _debians_containerd(prefix: Path, suite: str | None, progress: Progress) -> Path:
    with filling(prefix) as empty:
        if empty:
            progress(f"Downloading containerd into {prefix} (first time only)")
            unpack_debian_package("containerd", prefix, suite)
            if not _does_cdi(prefix / "usr/bin/containerd"):
                raise SandboxError("this system's containerd has no CDI; put containerd 1.7.2 or later on PATH")
    return prefix / "usr/bin"


def version_of(program: Path) -> tuple[int, ...]:
    found = re.search(r" v?(\d+)\.(\d+)\.(\d+)", run(program, "--version"))
    return tuple(map(int, found.groups())) if found else ()


def _does_cdi(program: Path) -> bool:
    return version_of(program) >= _FIRST_CONTAINERD_WITH_CDI


def unpack_debian_package(package: str, prefix: Path, suite: str | None = None) -> None:
    """Uses the machine's own mirror with private lists, and installs nothing."""
    if not shutil.which("apt-get"):
        raise SandboxError("there is no containerd 1.7.2 or later on PATH, and no apt-get to fetch one with")
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        (work / "lists/partial").mkdir(parents=True)
        (work / "sources.list").write_text(_apt_source(suite))
        apt = [
            "apt-get",
            f"-oDir::Etc::SourceList={work}/sources.list",
            "-oDir::Etc::SourceParts=-",
            f"-oDir::State::Lists={work}/lists",
            f"-oDir::Cache={work}",
            "-oAPT::Sandbox::User=root",
            "-oAcquire::Languages=none",
            "-oAcquire::Retries=3",
        ]
        run(*apt, "update")
        run(*apt, "download", package, cwd=work)
        run("dpkg", "-x", next(work.glob("*.deb")), prefix)


def debian_source() -> tuple[str, str]:
    """This machine's mirror and suite."""
    suite = platform.freedesktop_os_release().get("VERSION_CODENAME", "")
    mirror = re.search(rf"'(\S+)/dists/{suite}/InRelease'", run("apt-get", "update", "--print-uris"))
    if mirror is None:
        raise SandboxError(f"apt has no source for {suite!r}; put containerd 1.7.2 or later on PATH")
    return mirror[1], suite


def _apt_source(suite: str | None) -> str:
    mirror, own = debian_source()
    # Debian 12's containerd has no CDI. Debian 13's needs only glibc 2.34, so it runs there too.
    return f"deb {mirror} {suite or ('trixie' if own == 'bookworm' else own)} main\n"
