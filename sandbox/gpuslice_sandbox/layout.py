"""Where a sandbox keeps things, under its one folder."""

from dataclasses import dataclass
from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel carries a copy of the manifests; a checkout has them at its root.
MANIFESTS = _PACKAGE / "manifests" if (_PACKAGE / "manifests").is_dir() else _PACKAGE.parents[1] / "manifests"


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def kubeconfig(self) -> Path:
        return self.root / "kubeconfig"

    @property
    def kubectl(self) -> list[str]:
        """The command, as the administrator."""
        return [f"{self.bin}/kubectl", f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.state}/kubectl"]

    @property
    def values(self) -> Path:
        """The chart values that the sandbox was installed with, less its --set."""
        return self.config / "values.yaml"

    @property
    def marker(self) -> Path:
        """Shows that the folder is a sandbox's, and so may be emptied for the next one."""
        return self.root / ".gpuslice-sandbox"

    @property
    def bin(self) -> Path:
        return self.root / "bin"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def state(self) -> Path:
        return self.root / "state"

    @property
    def parts(self) -> Path:
        return self.state / "parts"

    @property
    def config(self) -> Path:
        return self.state / "config"

    @property
    def drivers(self) -> Path:
        return self.state / "drivers"

    @property
    def images(self) -> Path:
        return self.state / "images.tar"

    @property
    def nodes(self) -> Path:
        return self.state / "nodes"

    def node(self, name: str) -> Path:
        return self.nodes / name
