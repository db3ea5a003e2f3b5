"""What operator and agent must read alike of ResourceClaims.

Each request of a claim is charged to one of the claim's pods, its *payer*, as if it were one more container of that
pod, which runs beside all the others. The claim's other pods are its *guests*.
"""

from gpuslice_crds.base import Json
from gpuslice_crds.pods import Role, Stage

STAGE = Stage(Role.SIDECAR, -1)
PENDING = ""
"""In place of the name of a claim that has yet to be made from its template."""


def part(claim: str, request: str) -> str:
    """A request's name among the containers. No container's has a slash."""
    return f"{claim}/{request}"


def is_part(container: str) -> bool:
    return "/" in container


def subject(container: str) -> str:
    """As a sentence names a container, or a claim's request."""
    claim, _, request = container.rpartition("/")
    return f"request {request} of claim {claim}" if claim else f"container {container}"


def names_in(pod: Json) -> dict[str, str]:
    """The pod's ResourceClaims, by the names that its containers know them by."""
    if not (entries := pod["spec"].get("resourceClaims")):
        return {}
    statuses = (pod.get("status") or {}).get("resourceClaimStatuses") or ()
    made = {each["name"]: each.get("resourceClaimName") for each in statuses}
    found = {each["name"]: each.get("resourceClaimName") or made.get(each["name"], PENDING) for each in entries}
    return {local: name for local, name in found.items() if name is not None}  # None: it turned out to need none.
