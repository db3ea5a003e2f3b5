"""Builds the images of an install with no registry: ours from the Dockerfile, on a base made from Debian's packages."""

import asyncio
import importlib.metadata
import os
import re
import resource
import shutil
import ssl
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import yaml

from gpuslice_sandbox import binaries, chart

REPOSITORY = Path(__file__).parents[2]
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


def _run(*argv, **env):
    done = subprocess.run(argv, env=os.environ | env, capture_output=True, text=True, timeout=1500)
    assert done.returncode == 0, f"{argv}:\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout.strip()


def kubernetes_version():
    version = _run(asyncio.run(binaries.kubernetes(print)) / "kube-scheduler", "--version")
    return re.search(r"v\d+\.\d+\.\d+", version)[0]


def base_filesystem():
    """Debian with Python, in place of the Dockerfile's default base. Made once per user."""
    folder = binaries.cache() / "image-base"
    with binaries.filling(folder) as empty, tempfile.TemporaryDirectory() as tools:
        if empty:
            binaries.unpack_debian_package("debootstrap", Path(tools))
            mirror, suite = binaries.debian_source()
            # In a mount namespace, so that an interrupted run leaves no /proc mounted in the cache.
            debootstrap = ["unshare", "--mount", f"{tools}/usr/sbin/debootstrap", "--variant=minbase"]
            scripts = f"{tools}/usr/share/debootstrap"
            _run(*debootstrap, "--include=python3-venv", suite, folder / "root", mirror, DEBOOTSTRAP_DIR=scripts)
            shutil.rmtree(folder / "root/var/cache/apt/archives")
            # pip in the build must trust what this machine trusts.
            shutil.copy(ssl.get_default_verify_paths().cafile, f"{folder}/root{_CERTIFICATES}")
    return folder / "root"


@contextmanager
def building(folder):
    try:
        yield Builder(folder)
    finally:
        shutil.rmtree(folder / "storage", ignore_errors=True)  # Some gigabytes.


class Builder:
    def __init__(self, folder):
        self._folder = folder
        self._programs = asyncio.run(binaries.from_conda_forge("buildah", ["buildah"], print))
        (folder / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
        # The build uses this machine's network, but buildah does not start without its network helper.
        helper = binaries.cache() / "netavark"
        with binaries.filling(helper) as empty:
            if empty:
                binaries.unpack_debian_package("netavark", helper)
        (folder / "containers.conf").write_text(
            f'[engine]\nhelper_binaries_dir = ["{helper}/usr/lib/podman"]\n'
            f'[network]\nnetwork_config_dir = "{folder}/networks"\n'
        )
        self._policy = f"--signature-policy={folder}/policy.json"

    def buildah(self, *arguments):
        storage = [f"--root={self._folder}/storage", f"--runroot={self._folder}/run", "--storage-driver=vfs"]
        settings = {"BUILDAH_ISOLATION": "chroot", "CONTAINERS_CONF": f"{self._folder}/containers.conf"}
        return _run(self._programs / "buildah", *storage, *arguments, **settings)

    def product(self):
        with self._image("localhost/base", "scratch") as container:
            self.buildah("add", "--quiet", container, base_filesystem(), "/")
            self.buildah("config", f"--env=PIP_CERT={_CERTIFICATES}", "--env=PATH=/usr/sbin:/usr/bin", container)
        tag = f"localhost/gpuslice:{importlib.metadata.version('gpuslice')}"
        options = ["--pull=never", "--build-arg=BASE=localhost/base", self._policy]
        # By default buildah raises these limits, which a container's root may not.
        for name, limit in (("nofile", resource.RLIMIT_NOFILE), ("nproc", resource.RLIMIT_NPROC)):
            options.append("--ulimit={}={}:{}".format(name, *resource.getrlimit(limit)))
        self.buildah("build", *options, f"--tag={tag}", REPOSITORY)
        return self._archive(tag)

    def scheduler(self, program):
        """The official image has the program at this path. Call it after `product`, which makes the base."""
        repository = yaml.safe_load((chart.CHART / "values.yaml").read_text())["scheduler"]["image"]["repository"]
        tag = f"{repository}:{kubernetes_version()}"
        with self._image(tag, "localhost/base") as container:
            self.buildah("add", "--quiet", container, program.resolve(), "/usr/local/bin/kube-scheduler")
            self.buildah("config", "--env=PATH=/usr/local/bin", container)
        return self._archive(tag)

    @contextmanager
    def _image(self, tag, base):
        container = self.buildah("from", "--pull=never", self._policy, base)
        yield container
        self.buildah("commit", "--quiet", "--rm", self._policy, container, tag)

    def _archive(self, tag):
        path = self._folder / f"{tag.rpartition('/')[2].partition(':')[0]}.tar"
        self.buildah("push", "--quiet", self._policy, tag, f"docker-archive:{path}:{tag}")
        return path
