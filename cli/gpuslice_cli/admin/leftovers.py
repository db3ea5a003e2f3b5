"""Removes gpuslice's objects from the API server, however it was installed."""

from collections.abc import AsyncIterator
from contextlib import suppress

from gpuslice_cli.admin.hand_back import delete, until
from gpuslice_cli.admin.installed import LABEL, Install
from gpuslice_cli.admin.session import items_if_served
from gpuslice_crds import names
from gpuslice_crds.base import Json
from gpuslice_crds.definitions import definitions
from gpuslice_kube import kinds
from gpuslice_kube.client import ApiError, Client
from gpuslice_kube.kinds import Kind
from gpuslice_operator.ledger import claims

_RBAC, _ADMISSION = "rbac.authorization.k8s.io", "admissionregistration.k8s.io"
# In this order, the operator has lost its rights before its Secret goes, and so cannot make that anew.
_LABELLED = (
    kinds.MUTATING_WEBHOOKS,
    kinds.VALIDATING_WEBHOOKS,
    *(
        Kind(_ADMISSION, "v1", plural)
        for plural in ("validatingadmissionpolicybindings", "validatingadmissionpolicies")
    ),
    kinds.DEPLOYMENTS,
    kinds.DAEMON_SETS,
    *(Kind(_RBAC, "v1", plural) for plural in ("rolebindings", "clusterrolebindings", "roles", "clusterroles")),
    Kind("policy", "v1", "poddisruptionbudgets"),
    *(Kind("monitoring.coreos.com", "v1", plural) for plural in ("podmonitors", "prometheusrules")),
    *(Kind("", "v1", plural) for plural in ("services", "configmaps")),
    kinds.DEVICE_CLASSES,
    kinds.QUOTAS,
    kinds.SERVICE_ACCOUNTS,
    kinds.SECRETS,
)
_IN_EVERY_NAMESPACE = {("serviceaccounts", "default"), ("configmaps", "kube-root-ca.crt")}

Found = list[tuple[Kind, Json]]


async def find(client: Client, install: Install) -> Found:
    """In the order of removal."""
    found = [(kind, body) for kind in _LABELLED for body in await items_if_served(client, kind, labels=LABEL)]
    releases = {body["metadata"].get("annotations", {}).get("meta.helm.sh/release-name") for _, body in found}
    for release in filter(None, releases):
        records = await client.items(kinds.SECRETS, install.namespace, labels=f"owner=helm,name={release}")
        found += [(kinds.SECRETS, record) for record in records]
    named = [(kinds.LEASES, install.namespace, names.SCHEDULER)]
    named += [(kinds.CRDS, "", definition["metadata"]["name"]) for definition in definitions()]
    return found + [(kind, body) for kind, home, name in named if (body := await client.get(kind.path(home, name)))]


async def our_claims(client: Client) -> list[Json]:
    """Those that have our placeholder."""
    found = await items_if_served(client, kinds.CLAIMS)
    return [each for each in found if claims.placeholder_in(each.get("status", {}).get("allocation") or {})]


async def _release(client: Client, claim: Json) -> None:
    """The claim is its owner's, and stays. With our placeholder, a scheduler would bind its pods to no device."""
    metadata = claim["metadata"]
    place = metadata["namespace"], metadata["name"]
    others = [each for each in metadata.get("finalizers", ()) if each != claims.FINALIZER]
    with suppress(ApiError):
        version = {"resourceVersion": metadata["resourceVersion"]}
        patched = await client.patch(kinds.CLAIMS.path(*place), {"metadata": version | {"finalizers": others}})
        cleared = {"metadata": {"uid": patched["metadata"]["uid"]}, "status": {"allocation": None, "reservedFor": None}}
        await client.patch(kinds.CLAIMS.path(*place, "status"), cleared)


async def remove(client: Client, install: Install, found: Found) -> list[str]:
    """Returns what is left."""
    for kind, body in found:
        await delete(client, kind, body)

    async def all_are_gone() -> bool:
        # With the operator gone, nothing else would lift its finalizer.
        for allocation in await items_if_served(client, kinds.ALLOCATIONS):
            metadata = allocation["metadata"]
            if names.FINALIZER in metadata.get("finalizers", ()):
                others = [each for each in metadata["finalizers"] if each != names.FINALIZER]
                patch = {"metadata": {"resourceVersion": metadata["resourceVersion"], "finalizers": others}}
                with suppress(ApiError):
                    await client.patch(kinds.ALLOCATIONS.path(metadata["namespace"], metadata["name"]), patch)
        held = await our_claims(client)
        for claim in held:
            await _release(client, claim)
        found[:] = await find(client, install)
        for kind, body in found:  # Such as the Lease, which a scheduler's last breath may have made anew.
            if "deletionTimestamp" not in body["metadata"]:
                await delete(client, kind, body)
        return not found and not held and not await client.items(kinds.PODS, install.namespace, labels=LABEL)

    if not await until(all_are_gone, 90):
        stuck = [describe(*each) for each in found] or [f"pods in {install.namespace}"]
        return [f"{each}, which is still being deleted" for each in stuck]
    return await _remove_namespace(client, install.namespace)


def describe(kind: Kind, body: Json) -> str:
    metadata = body["metadata"]
    return f"{kind.plural} " + "/".join(filter(None, [metadata.get("namespace"), metadata["name"]]))


async def _remove_namespace(client: Client, name: str) -> list[str]:
    """Only our own, and only if nothing of anyone else's is in it."""
    path = kinds.NAMESPACES.path(name=name)
    namespace = await client.get(path) if name == names.NAMESPACE else None
    if namespace is None:
        return []
    try:
        if others := [each async for each in _contents(client, name)]:
            return [f"the namespace {name}, because it also holds {', '.join(others[:5])}"]
    except ApiError as error:
        return [f"the namespace {name}, because what else it holds is unknown: {error}"]
    await delete(client, kinds.NAMESPACES, namespace)

    async def is_gone() -> bool:
        return await client.get(path) is None

    return [] if await until(is_gone, 60) else [f"the namespace {name}, which is still being deleted"]


async def _contents(client: Client, namespace: str) -> AsyncIterator[str]:
    groups = [each["preferredVersion"]["groupVersion"] for each in (await client.get("/apis") or {})["groups"]]
    for group, _, version in (each.rpartition("/") for each in ("v1", *groups)):
        listing = await client.get(Kind(group, version, "").path()) or {}
        for resource in listing.get("resources", ()):
            if resource["namespaced"] and "delete" in resource["verbs"] and resource["name"] != "events":
                kind = Kind(group, version, resource["name"])
                for body in await items_if_served(client, kind, namespace):
                    metadata = body["metadata"]
                    is_ours = metadata.get("labels", {}).get("app.kubernetes.io/name") == "gpuslice"
                    if not is_ours and (kind.plural, metadata["name"]) not in _IN_EVERY_NAMESPACE:
                        yield describe(kind, body)
