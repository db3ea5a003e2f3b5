"""Judges a gang that is short of members: whether it is ready to be planned, and whether its plan still stands."""

from collections.abc import Sequence

from gpuslice_operator.dialects.gangs import MOST_MEMBERS
from gpuslice_operator.ledger.gangs import Gang
from gpuslice_operator.ledger.keys import PodKey
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.ledger.trial import Trial
from gpuslice_operator.placement import gang_wording
from gpuslice_operator.placement.fleet import Why
from gpuslice_operator.placement.place import Placer
from gpuslice_operator.scheduling import (
    lending,
    precedence,
    preemption,
)
from gpuslice_operator.scheduling.effort import Deadline
from gpuslice_operator.scheduling.gang_planner import GangPlan, Planner, want_of
from gpuslice_operator.scheduling.queue import Due, Heard
from gpuslice_operator.scheduling.requests import Request
from gpuslice_operator.scheduling.verdicts import Displace, Verdict, Wait, enact


def plan(ledger: Snapshot, gang: Gang, due: Due, heard: Heard, placer: Placer, deadline: Deadline) -> GangPlan:
    unheld = [pod for pod in gang.waiting if pod.key not in ledger.holds]
    ready = [pod.key for pod in unheld if pod.node or pod.key in heard.calls]
    needed = gang.missing - (len(gang.waiting) - len(unheld))
    if why := _not_ready(ledger, gang, len(ready), needed, heard):
        return GangPlan([Wait(pod.key) for pod in unheld if pod.key in ledger.earmarks], why)
    if (renewed := _while_victims_leave(ledger, ready, min(needed, len(ready)), due, heard)) is not None:
        return GangPlan(renewed)
    return Planner(ledger, gang, ready, min(needed, len(ready)), due, heard, placer, deadline).plan()


def _not_ready(ledger: Snapshot, gang: Gang, ready: int, needed: int, heard: Heard) -> Why | None:
    name = gang.key.name
    if gang.disbanding or any(key in ledger.earmarks_against for key in gang.present):
        return gang_wording.gang_disbanding(name, len(gang.present))
    if gang.size is None:
        sources = (pod.member.membership for pod in gang.waiting if pod.member)
        return next((gang_wording.gang_unsized(name, each.source, each.group) for each in sources if each.source), None)
    if gang.size > MOST_MEMBERS:
        return gang_wording.gang_too_large(name, gang.size, MOST_MEMBERS)
    if needed <= 0:
        return gang_wording.gang_binding(name, gang.size)
    if gang.key in heard.resting:
        return gang_wording.gang_resting(name, gang.size)
    if ready < (1 if gang.has_begun else needed):
        existing = len(gang.present) + gang.succeeded + len(gang.waiting)
        return gang_wording.gang_incomplete(name, gang.size, existing, gang.size - needed + ready)
    return None


def _while_victims_leave(
    ledger: Snapshot, ready: Sequence[PodKey], needed: int, due: Due, heard: Heard
) -> list[Verdict] | None:
    """Each that goes makes the gang due, so only what has changed is checked. None if it must be planned anew."""
    earmarks = [each for each in map(ledger.earmarks.get, ready) if each and each.victims is not None]
    nodes = {each.node for each in earmarks}
    is_under_way = any(each.victims for each in earmarks) or any(map(ledger.departing, nodes))
    if len(earmarks) != needed or not is_under_way or due.draft or not due.gained <= nodes:
        return None
    trial, verdicts, ignoring = Trial(ledger), list[Verdict](), precedence.behind(ledger, ready[0])
    borrows = bool(lending.share_if_served(ledger, ready[0]))
    for earmark in (each for each in earmarks if each.holder in due.doubted):
        want = want_of(trial, earmark.holder, heard, borrows)
        if not isinstance(want, Request) or not (renewed := preemption.as_it_stands(trial, want, earmark, ignoring)):
            return None
        if renewed != earmark:
            verdicts.append(Displace(earmark.holder, renewed))
            enact(verdicts[-1], trial)
    return verdicts
