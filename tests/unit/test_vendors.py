"""Only its record, and its own modules, know a vendor by name."""

import ast
import re
from pathlib import Path

import pytest

from gpuslice_crds.base import VENDORS

ROOT = Path(__file__).parents[2]
SOURCES = sorted(
    path for part in ("cli", "crds", "kube", "nodeagent", "operator") for path in ROOT.glob(f"{part}/*/**/*.py")
)
RECORDS = "crds/gpuslice_crds/vendors.py"
A_RECORD = re.compile(rf"(vendors\.)?({'|'.join(VENDORS).upper()})(\.name)?")


def offences(source):
    """A name may not even be spelt, since a constant or a table's key would hide the comparison."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and node.value in VENDORS:
            yield node.lineno
        elif isinstance(node, ast.Compare | ast.MatchValue):
            sides = list(ast.iter_child_nodes(node))
            sides += [each for side in sides for each in getattr(side, "elts", ())]
            if any(A_RECORD.fullmatch(ast.unparse(side)) for side in sides):
                yield node.lineno


def test_no_other_code_compares_a_vendors_name():
    assert len(SOURCES) > 100
    others = [path for path in SOURCES if not path.stem.startswith(VENDORS) and str(path.relative_to(ROOT)) != RECORDS]
    found = [f"{path.relative_to(ROOT)}:{line}" for path in others for line in offences(path.read_text())]
    assert not found, "ask gpuslice_crds.vendors.Traits what the vendor does, and add a field if none says it"


@pytest.mark.parametrize(
    "source",
    [
        "spec.vendor != 'ascend'",
        "{'nvidia': 1}[vendor]",
        "device.vendor == NVIDIA.name",
        "device.traits is vendors.ASCEND",
        "vendor in (ASCEND.name,)",
        "match vendor:\n case NVIDIA.name: pass",
    ],
)
def test_each_way_to_compare_is_found(source):
    assert list(offences(source))


def test_a_record_may_be_read():
    assert not list(offences("Device(vendor=NVIDIA.name) if name in NVIDIA.handles else None"))
