from pathlib import Path

import pytest

from gpuslice_crds.definitions import definitions
from tests.support import sandboxes


def fields(schema, path):
    for name, field in schema.get("properties", {}).items():
        yield f"{path}.{name}", field
        yield from fields(field.get("items", field), f"{path}.{name}")


@pytest.mark.parametrize("definition", definitions(), ids=lambda each: each["spec"]["names"]["kind"])
def test_every_field_has_a_description(definition):
    found = dict(fields(definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"], ""))

    assert ".status.conditions.reason" in found
    assert [path for path, field in found.items() if not field.get("description")] == []


def test_the_operator_folder_does_not_shadow_the_standard_library():
    folder = Path(__file__).parents[2] / "operator"

    assert folder.is_dir()
    assert not (folder / "__init__.py").exists()


@pytest.mark.parametrize(("ci", "outcome"), [("true", pytest.fail.Exception), ("", pytest.skip.Exception)])
def test_a_missing_kubelet_fails_in_ci_and_skips_elsewhere(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as raised:
        sandboxes.without_kubelet("no root")
    assert raised.type is outcome
