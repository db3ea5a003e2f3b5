"""Kubelet's folder for device plugins, which some distributions move."""

from collections.abc import Sequence
from pathlib import Path

from gpuslice_agent.kubelet import checkpoint

KUBELET_SOCKET = "kubelet.sock"


class PluginFolder:
    def __init__(self, candidates: Sequence[Path]) -> None:
        self._candidates = candidates

    @property
    def path(self) -> Path:
        """The first that a kubelet serves in; while kubelet is down, the first that one has been in."""
        return self._with(KUBELET_SOCKET) or self._with(checkpoint.FILE_NAME) or self._candidates[0]

    @property
    def socket(self) -> Path:
        return self.path / KUBELET_SOCKET

    @property
    def checkpoint(self) -> Path:
        return self.path / checkpoint.FILE_NAME

    def problem(self, kubelet_reports: bool) -> str | None:
        """An empty folder is wrong only if a kubelet is known to run: a hostPath volume makes any folder asked for."""
        exists = any(each.is_dir() for each in self._candidates)
        if self.socket.exists() or self.checkpoint.exists() or (exists and not kubelet_reports):
            return None
        tried = ", ".join(map(str, self._candidates))
        return f"there is no {KUBELET_SOCKET} in {tried}; set --device-plugin-dir to kubelet's device-plugins folder"

    def _with(self, name: str) -> Path | None:
        return next((each for each in self._candidates if (each / name).exists()), None)
