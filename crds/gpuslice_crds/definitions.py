"""Turns the models into CustomResourceDefinitions. `python -m gpuslice_crds.definitions DIR` writes them."""

import sys
from pathlib import Path

import yaml

from gpuslice_crds import names
from gpuslice_crds.allocation import GPUAllocation
from gpuslice_crds.base import READY, Json, Model
from gpuslice_crds.node import GPUNode

_READY = f'.status.conditions[?(@.type=="{READY}")]'
# Deleting a CRD deletes its objects, and with them the record of who holds which slice.
_NEVER_PRUNED = {
    "helm.sh/resource-policy": "keep",
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}


def definitions() -> list[Json]:
    allocations = _definition(
        GPUAllocation,
        scope="Namespaced",
        short_names=["gpualloc"],
        selectable=[".status.nodeName", ".status.phase"],
        columns=[
            _column("Phase", ".status.phase"),
            _column("Node", ".status.nodeName"),
            _column("Devices", ".status.summary.devices"),
            _column("Memory", ".status.summary.memory"),
            _column("Compute", ".status.summary.compute"),
            _column("Sharing", ".spec.sharing", wide=True),
            _column("Peak-MiB", ".status.peakMiB", "integer", wide=True),
            _column("Age", ".metadata.creationTimestamp", "date"),
            _column("Reason", ".status.summary.reason"),
        ],
    )
    nodes = _definition(
        GPUNode,
        scope="Cluster",
        short_names=[],
        selectable=[],
        columns=[
            _column("Ready", f"{_READY}.status"),
            _column("Devices", ".status.deviceCount", "integer"),
            _column("Models", ".status.models"),
            _column("Free-MiB", ".status.freeMiB", "integer"),
            _column("Total-MiB", ".status.allocatableMiB", "integer"),
            _column("Slices", ".status.slices", "integer"),
            _column("Age", ".metadata.creationTimestamp", "date"),
            _column("Message", f"{_READY}.message", wide=True),
        ],
    )
    return [allocations, nodes]


def _column(name: str, path: str, type_: str = "string", *, wide: bool = False) -> Json:
    return {"name": name, "type": type_, "jsonPath": path} | ({"priority": 1} if wide else {})


def _definition(
    model: type[Model], *, scope: str, short_names: list[str], selectable: list[str], columns: list[Json]
) -> Json:
    kind = model.__name__
    plural = f"{kind.lower()}s"
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{names.GROUP}", "annotations": _NEVER_PRUNED},
        "spec": {
            "group": names.GROUP,
            "scope": scope,
            "names": {"kind": kind, "plural": plural, "singular": kind.lower()}
            | ({"shortNames": short_names} if short_names else {}),
            "versions": [
                {
                    "name": names.VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": columns,
                    "schema": {"openAPIV3Schema": _root_schema(model)},
                }
                | ({"selectableFields": [{"jsonPath": path} for path in selectable]} if selectable else {})
            ],
        },
    }


def _root_schema(model: type[Model]) -> Json:
    source = model.model_json_schema()
    spec, status = (_structural(source["properties"][part], source["$defs"]) for part in ("spec", "status"))
    return {
        "type": "object",
        "description": source["description"],
        "properties": {
            "spec": spec | {"default": {}},
            # Flux takes an object with no status for ready; this default shows it as in progress.
            "status": status | {"default": {"observedGeneration": -1}},
        },
    }


def _structural(schema: Json, shared: Json) -> Json:
    """Rewrites pydantic's JSON Schema in the subset that Kubernetes takes: no references, nulls or titles."""
    schema = dict(schema)
    if options := schema.pop("anyOf", None):
        (only,) = (option for option in options if option.get("type") != "null")
        schema = only | schema
    if reference := schema.pop("$ref", None):
        schema = shared[reference.rpartition("/")[2]] | schema
    schema.pop("title", None)
    if schema.get("default") in (None, "", []) or isinstance(schema["default"], dict):
        schema.pop("default", None)
    if "properties" in schema:
        schema["properties"] = {name: _structural(field, shared) for name, field in schema["properties"].items()}
    if "items" in schema:
        schema["items"] = _structural(schema["items"], shared)
    return schema


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def dump(objects: list[Json]) -> str:
    return "# Written by `make generate`; do not edit.\n" + yaml.dump_all(
        objects, Dumper=_Dumper, sort_keys=False, width=110
    )


if __name__ == "__main__":
    for definition in definitions():
        Path(sys.argv[1], f"{definition['spec']['names']['plural']}.yaml").write_text(dump([definition]))
