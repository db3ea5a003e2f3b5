"""`doctor`'s check for Karpenter NodePools whose limit on a handle was meant to count cards."""

from collections.abc import Iterator
from http import HTTPStatus

from gpuslice_cli.admin.findings import Finding, or_ok, warning
from gpuslice_crds import names, quantity
from gpuslice_crds.base import Json
from gpuslice_kube.client import ApiError, Client
from gpuslice_kube.kinds import Kind

_NODE_POOLS = Kind("karpenter.sh", "v1", "nodepools")


async def examine(client: Client) -> list[Finding]:
    """Says nothing where there is no NodePool of ours, or none may be read."""
    try:
        pools = list(filter(_is_ours, await client.items(_NODE_POOLS)))
    except ApiError as error:
        if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
            raise
        return []
    found = (each for pool in pools for each in _limits_on_handles(pool))
    return or_ok("karpenter", found, "no NodePool of ours limits a handle") if pools else []


def _is_ours(pool: Json) -> bool:
    """Karpenter also makes a node's labels from the requirements."""
    template = pool["spec"]["template"]
    return template.get("metadata", {}).get("labels", {}).get(names.MANAGED) == "true" or any(
        (rule["key"], rule["operator"]) == (names.MANAGED, "In") and "true" in rule.get("values", ())
        for rule in template.get("spec", {}).get("requirements", ())
    )


def _limits_on_handles(pool: Json) -> Iterator[Finding]:
    limits = pool["spec"].get("limits", {})
    for handle in sorted(limits.keys() & set(names.HANDLES)):
        try:
            cards = quantity.parse_int(limits[handle])
        except ValueError:  # Karpenter's pattern also admits such as 1e1.5, which it then cannot read itself.
            continue
        if cards <= 0:  # That stops the pool on purpose, and still does.
            continue
        nodes = cards // names.SLOTS_PER_HANDLE
        allowed = f"{nodes or 'no'} node{'s' * (nodes > 1)}"
        message = (
            f"the NodePool {pool['metadata']['name']} limits {handle} to {cards}, which allows {allowed}: "
            f"each counts as {names.SLOTS_PER_HANDLE}, however many cards it has"
        )
        remedy = f"remove {handle} from its spec.limits"
        if names.TOTAL_SHARE not in limits:
            remedy += f", and to allow that many cards write {names.TOTAL_SHARE}: {cards * names.SHARES_PER_DEVICE}"
        yield warning("karpenter", message, remedy)
