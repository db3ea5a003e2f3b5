"""What Huawei's driver package would put on a node, under a root of its own."""

import os
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path

LIBRARY = "libdcmi.so"

_MAJOR = 236
_FIRST_VNPU, _VNPUS_PER_NPU = 100, 16
_CONTROL_MINORS = {"davinci_manager": 250, "devmm_svm": 251, "hisi_hdc": 252}


def install(root: Path, physical_ids: Iterable[int], drivers: Path) -> None:
    for folder in ("usr/local/dcmi", "usr/local/Ascend/driver/lib64/driver"):
        (root / folder).mkdir(parents=True)
        shutil.copy(drivers / LIBRARY, root / folder)
    (root / "usr/local/Ascend/driver/version.info").write_text("Version=simulated\n")
    (root / "dev").mkdir()
    for name, minor in (_CONTROL_MINORS | {f"davinci{number}": number for number in physical_ids}).items():
        os.mknod(root / "dev" / name, stat.S_IFCHR | 0o666, os.makedev(_MAJOR, minor))


def vnpu_file(driver_state: Path, physical_id: int, number: int = 0) -> Path:
    """Where drivers/dcmi.c keeps one of an NPU's vNPUs."""
    return driver_state / f"vnpu-{_FIRST_VNPU + _VNPUS_PER_NPU * physical_id + number}"


def make_vnpu(file: Path, template: str, *, in_use: bool = False) -> None:
    draft = file.with_suffix(".tmp")
    draft.write_text(f"{template} {in_use:d}\n")
    draft.replace(file)
