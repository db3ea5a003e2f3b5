"""How the node's container runtime is set up, read from its files, which we never change."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from gpuslice_agent import processes
from gpuslice_agent.files import beneath
from gpuslice_agent.vendors.nvidia_driver import VALIDATIONS
from gpuslice_agent.vendors.nvidia_supply import RUNTIME_NAME, NvidiaRuntime
from gpuslice_crds.base import Json
from gpuslice_crds.node import RUNTIME_HARDENED, RUNTIME_HAS_CDI

_OPERATORS_CONFIG = Path("/usr/local/nvidia/toolkit/.config/nvidia-container-runtime/config.toml")
TOOLKIT_CONFIGS = (_OPERATORS_CONFIG, Path("/etc/nvidia-container-runtime/config.toml"))
_TRUSTS_VARIABLE = "accept-nvidia-visible-devices-envvar-when-unprivileged"
_CONTAINERD_CONFIG = Path("/etc/containerd/config.toml")
_CDI_ALWAYS_ON = (2, 4)
"""From this version containerd ignores enable_cdi."""
_K3S_CONFIGS = [Path(f"/var/lib/rancher/{name}/agent/etc/containerd/config.toml") for name in ("k3s", "rke2")]


class Finding(NamedTuple):
    type: str
    holds: bool
    reason: str
    message: str


class Runtime:
    def __init__(self, host_root: Path, toolkit_configs: Sequence[Path]) -> None:
        self._host_root = host_root
        self._toolkit_configs = toolkit_configs
        self._containerd_configs: list[Path] = []

    def hardened(self, has_spec: bool = True) -> Finding | None:
        """With no CDI spec the variable is the only way to the libraries, so hardening must come second."""
        path, config = self._toolkit_config()
        if path is None:
            return None
        if config.get(_TRUSTS_VARIABLE, True) is False:
            return Finding(RUNTIME_HARDENED, True, "Hardened", "only privileged pods can name their own GPUs")
        if not has_spec:
            remedy = "that can be stopped only once the node has a CDI spec"
        elif path == _OPERATORS_CONFIG:  # It rewrites the file at each start.
            remedy = f"add {_TRUSTS_VARIABLE.upper().replace('-', '_')}=false to the GPU Operator's toolkit.env"
        else:
            remedy = f"set {_TRUSTS_VARIABLE} = false in {path}"
        message = f"any pod on NVIDIA's runtime can reach every GPU through NVIDIA_VISIBLE_DEVICES; {remedy}"
        return Finding(RUNTIME_HARDENED, False, "AnyPodCanNameGPUs", message)

    def nvidias(self, version: str) -> NvidiaRuntime:
        """`version` is as for `has_cdi`."""
        path, config = self._toolkit_config()
        mode = _setting(config, "nvidia-container-runtime", "mode")
        kind = _setting(config, "nvidia-container-runtime", "modes", "cdi", "default-kind")
        is_containerd = version.startswith("containerd") and self._containerds(version)
        defaults = self._plugin_settings(version, "containerd", "default_runtime_name") if is_containerd else []
        is_ready = beneath(self._host_root, VALIDATIONS / "toolkit-ready").exists()
        return NvidiaRuntime(
            mode=str(mode or "auto") if path else None,
            default_kind=str(kind) if kind else None,
            hardened=config.get(_TRUSTS_VARIABLE, True) is False,
            is_default=any(RUNTIME_NAME in str(name) for name in defaults) if is_containerd else None,
            is_starting=not is_ready and (path == _OPERATORS_CONFIG or beneath(self._host_root, VALIDATIONS).exists()),
        )

    def has_cdi(self, version: str) -> Finding | None:
        """`version` is the Node's, such as containerd://1.7.24."""
        parsed = re.match(r"(containerd|cri-o)://v?(\d+)\.(\d+)\.(\d+)", version)
        if not parsed:
            return None
        enabled = Finding(RUNTIME_HAS_CDI, True, "Enabled", f"{version} takes CDI devices")
        number = tuple(map(int, parsed.groups()[1:]))
        if parsed[1] == "cri-o" or number >= _CDI_ALWAYS_ON:
            return enabled
        if number < (1, 7, 2):
            return _disabled(f"{version} has no CDI", "upgrade it to 1.7.2 or later")

        settings = self._plugin_settings(version, "enable_cdi")
        # Of several containerds, such as Docker's beside kubelet's, one that enables it is taken to be kubelet's.
        if True in settings or (number >= (2,) and not settings):
            return enabled
        if not self._containerd_configs or not beneath(self._host_root, "/etc").is_dir():
            return None
        files = " or ".join(map(str, self._containerd_configs))
        return _disabled(f"CDI is off in {version}", f"set enable_cdi = true in {files} and restart it")

    def _toolkit_config(self) -> tuple[Path | None, Json]:
        loaded = ((path, self._load(path)) for path in self._toolkit_configs)
        return next(((path, config) for path, config in loaded if config is not None), (None, {}))

    def _containerds(self, version: str) -> list[Path]:
        self._containerd_configs = self._containerd_configs or (
            _K3S_CONFIGS if "k3s" in version else sorted(set(_running_containerds_configs()))
        )
        return self._containerd_configs

    def _plugin_settings(self, version: str, *keys: str) -> list[object]:
        """From any of containerd's plugins, since their names change with its version."""
        plugins = (plugin for path in self._containerds(version) for plugin in self._plugins(path))
        return [value for plugin in plugins if (value := _setting(plugin, *keys)) is not None]

    def _plugins(self, path: Path) -> list[object]:
        config = self._load(path) or {}
        plugins = []
        with suppress(AttributeError, TypeError, ValueError):  # Such a file would not have started containerd.
            patterns = [str(path.parent / pattern).lstrip("/") for pattern in config.get("imports", [])]
            imported = [found for pattern in patterns for found in self._host_root.glob(pattern)]
            for each in [config, *(self._load(found.relative_to(self._host_root)) or {} for found in imported)]:
                plugins += each.get("plugins", {}).values()
        return plugins

    def _load(self, path: Path) -> Json | None:
        try:
            return _parse(beneath(self._host_root, path).read_text())
        except (OSError, ValueError):
            return None


@lru_cache(maxsize=16)
def _parse(toml: str) -> Json:
    return tomllib.loads(toml)


def _setting(table: object, *keys: str) -> object:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _disabled(problem: str, remedy: str) -> Finding:
    return Finding(RUNTIME_HAS_CDI, False, "CDIDisabled", f"{problem}, so containers start with no device; {remedy}")


def _running_containerds_configs() -> Iterator[Path]:
    for pid in processes.pids():
        with suppress(OSError):
            if Path(f"/proc/{pid}/comm").read_text() == "containerd\n":
                named = re.search(r"\0(?:-c|--config)[=\0]([^\0]+)", Path(f"/proc/{pid}/cmdline").read_text())
                yield Path(named[1]) if named else _CONTAINERD_CONFIG
