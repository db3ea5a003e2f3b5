"""A gang as its pods show it. Nothing else is remembered of one, so a restart loses nothing."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpuslice_crds import names
from gpuslice_operator.ledger.keys import GangKey, Holder, PodKey
from gpuslice_operator.ledger.records import Member, PodRecord
from gpuslice_operator.ledger.rows import Rows


@dataclass(frozen=True)
class Gang:
    key: GangKey
    size: int | None
    """None while the object that has it is missing. If its members disagree, the largest."""
    present: frozenset[PodKey]
    """The members that have all that they need."""
    waiting: tuple[PodRecord, ...]
    succeeded: int
    has_begun: bool
    """Whether any was let in as a member. Those that come later join alone."""
    priority: int
    """The lowest of its members'."""
    created: str
    keeps_distance: bool
    """Whether any member has a required anti-affinity or a host port."""
    disbanding: PodRecord | None
    """The member that says so, if it is being evicted whole."""

    @property
    def missing(self) -> int:
        """How many more it needs in order to work."""
        return max(0, (self.size or len(self.present) + 1 + self.succeeded) - len(self.present) - self.succeeded)

    @property
    def is_short(self) -> bool:
        return bool(self.missing or self.disbanding)

    @property
    def is_stranded(self) -> bool:
        """Whether it has begun, and has too few members to work."""
        return self.has_begun and self.missing > 0

    def is_too_small_without(self, going: Iterable[Holder]) -> bool:
        """While its size is unknown it can spare nobody."""
        return self.size is None or len(self.present.difference(going)) + self.succeeded < self.size


def gang_of(rows: Rows, key: GangKey) -> Gang:
    members = [(pod, pod.member) for pod in rows.members_of[key] if pod.member]
    live = [(pod, member) for pod, member in members if pod.is_live]
    admitted = {pod.key for pod, _ in live if _is_admitted(rows, pod)}
    present = admitted | {pod.key for pod, _ in live if pod.node and not pod.wants_devices}
    sizes = [_size(rows, member) for _, member in live]
    # A name may be used again, and the last run's pods must not count for the next.
    controllers = {member.controller for _, member in live} - {None}
    return Gang(
        key,
        size=max(filter(None, sizes), default=None),
        present=frozenset(present),
        waiting=tuple(sorted((pod for pod, _ in live if pod.key not in present), key=lambda pod: pod.key.uid)),
        succeeded=sum(
            member.has_succeeded and (bool(admitted) or member.controller in controllers) for _, member in members
        ),
        has_begun=bool(admitted),
        priority=min((pod.priority for pod, _ in live), default=0),
        created=min((pod.created for pod, _ in live), default=""),
        keeps_distance=any(member.distance.shuns or member.distance.ports for _, member in live),
        disbanding=next((pod for pod, member in live if member.disbanded and pod.node), None),
    )


def _is_admitted(rows: Rows, pod: PodRecord) -> bool:
    """Another scheduler binds members one by one, and only their slices can wait for each other."""
    if pod.node is None:
        return False
    return pod.scheduler == names.SCHEDULER or pod.key in rows.used_by or any(e.bound for e in rows.held_by[pod.key])


def _size(rows: Rows, member: Member) -> int | None:
    _, size, source, group = member.membership
    return (
        rows.gang_sizes.get((source, member.gang.namespace, group.partition("/")[0]), {}).get(group) if source else size
    )
