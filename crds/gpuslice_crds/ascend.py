"""Huawei's Ascend chips, and the fixed sizes of vNPU that each can be cut into."""

from functools import lru_cache
from typing import NamedTuple


class Template(NamedTuple):
    name: str
    memory_mib: int
    ai_cores: int
    ai_cpus: int


class Chip(NamedTuple):
    word: str
    """Its name in resources and annotations."""
    name: str
    """Its name in the driver."""
    capacity_mib: int
    allocatable_mib: int
    ai_cores: int
    ai_cpus: int
    templates: tuple[Template, ...]
    """The smallest first."""
    linked: int = 4
    """How many neighbouring NPUs are linked to each other."""
    module: int = 1
    """A request for several NPUs gets complete modules of this many."""

    @property
    def handle(self) -> str:
        return f"huawei.com/{self.word}"

    def template_for(self, memory_mib: int, compute: int = 0) -> Template | None:
        """The smallest that has both amounts; None if it takes the whole NPU."""
        enough = (each for each in self.templates if each.memory_mib >= memory_mib)
        return next((each for each in enough if self.compute_of(each) >= compute), None)

    def compute_of(self, template: Template) -> int:
        return 100 * template.ai_cores // self.ai_cores


def _templates(*rows: tuple[str, int, int, int]) -> tuple[Template, ...]:
    return tuple(Template(*row) for row in rows)


_OF_910A = _templates(("vir02", 2184, 2, 0), ("vir04", 4369, 4, 0), ("vir08", 8738, 8, 0), ("vir16", 17476, 16, 0))
_OF_910B2 = _templates(("vir03_1c_8g", 8192, 3, 1), ("vir06_1c_16g", 16384, 6, 1), ("vir12_3c_32g", 32768, 12, 3))
_OF_64G = _templates(("vir05_1c_16g", 16384, 5, 1), ("vir10_3c_32g", 32768, 10, 3))
_OF_32G = _templates(("vir05_1c_8g", 8192, 5, 1), ("vir10_3c_16g", 16384, 10, 3))
_OF_310P = _templates(("vir01", 3072, 1, 1), ("vir02", 6144, 2, 2), ("vir04", 12288, 4, 4))

CHIPS = (
    Chip("Ascend910A", "910A", 32768, 32768, 30, 0, _OF_910A),
    Chip("Ascend910B2", "910B2", 65536, 65536, 24, 6, _OF_910B2),
    Chip("Ascend910B3", "910B3", 65536, 65536, 20, 7, _OF_64G),
    Chip("Ascend910B4-1", "910B4-1", 65536, 65536, 20, 7, _OF_64G),
    Chip("Ascend910B4", "910B4", 32768, 32768, 20, 7, _OF_32G),
    Chip("Ascend310P", "310P3", 24576, 21527, 8, 7, _OF_310P, linked=1),
    Chip("Ascend910C", "Ascend910", 65536, 65536, 20, 7, _OF_64G, module=2),
)
BY_WORD = {chip.word: chip for chip in CHIPS}
OLD_WORDS = {"Ascend910B": BY_WORD["Ascend910B3"]}
"""What HAMi called a chip before it told the 910B models apart."""


@lru_cache(maxsize=64)
def chip_of(model: str) -> Chip | None:
    """By the name that the driver gives, which for the 910A was once 910B."""
    name = "910A" if model == "910B" else model
    return next((chip for chip in CHIPS if chip.name == name or chip.word in (name, f"Ascend{name}")), None)
