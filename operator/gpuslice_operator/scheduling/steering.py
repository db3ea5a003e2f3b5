"""Pods with claims of ours under another scheduler. That never calls us, so we ask in its place.

The claim then names the node that we hold. If the scheduler will not have the pod there, we try another.
"""

from collections.abc import Iterable, Mapping

from gpuslice_operator.ledger.keys import Holder, PodKey
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.records import PodRecord
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.scheduling.queue import Call

HOLD_SECONDS = 60.0
_SHUNNED_SECONDS = 60.0
_MOST_A_TICK = 16


def candidates(ledger: Snapshot, pod: PodRecord, but: Iterable[str] = ()) -> frozenset[str]:
    """Our guess at what a scheduler would offer. A gang's plan minds the CPUs itself."""
    nodes = ledger.our_nodes() if pod.wants_devices else ledger.nodes.keys()
    admitted = (name for name in nodes - set(but) if pod.node_rules.admit(ledger.view(name)))
    return frozenset(name for name in admitted if pod.member or pod.host.fits_in(ledger.spare_host(name, [pod.key])))


class Steering:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._shunned: dict[PodKey, dict[str, float]] = {}
        """Until when each pod is not sent to a node again."""

    def call_for(self, pod: PodRecord, now: float) -> Call:
        shunned = (node for node, until in self._shunned.get(pod.key, {}).items() if now < until)
        return Call(candidates(self._ledger, pod, shunned), now)

    def take_turned_down(self, lapsed: Iterable[Holder], now: float) -> list[PodKey]:
        """Those whose holds must end: the scheduler has cleared their claims, or has let the time pass."""
        ledger = self._ledger
        steered = {pod.key for pod in ledger.steered[True]}
        self._shunned = {key: nodes for key, nodes in self._shunned.items() if key in steered}
        found = [key for key in steered.intersection([*lapsed, *ledger.turned_down]) if key in ledger.holds]
        ledger.turned_down.clear()
        ledger.ever_turned_down = steered & ledger.ever_turned_down.union(found)
        for key in found:
            self._shunned.setdefault(key, {})[ledger.holds[key].node] = now + _SHUNNED_SECONDS
        return found

    def outdated(self, calls: Mapping[Holder, Call], now: float) -> list[PodKey]:
        """Those to ask about anew, since nodes and their CPUs come and go. The longest ago first."""
        waiting = (pod.key for pod in self._ledger.steered[True] if pod.key not in self._ledger.holds)
        due = (key for key in waiting if key not in calls or calls[key].is_stale(now))
        return sorted(due, key=lambda key: calls[key].at if key in calls else 0)[:_MOST_A_TICK]
