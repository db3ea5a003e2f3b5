"""What ends with time. The ledger has no clock, so the broker's tick asks here."""

from bisect import bisect
from collections.abc import Mapping

from gpuslice_operator.ledger.keys import Holder, PodKey
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.rules import MOST_MOVES_AT_ONCE, SECONDS_PER_MOVE
from gpuslice_operator.scheduling import vacancies
from gpuslice_operator.scheduling.queue import Call
from gpuslice_operator.scheduling.verdicts import SendBack, Wait

PROTECTED_SECONDS = 15.0
"""How long an eviction that was refused is not tried again."""
_FORGIVEN_SECONDS = 60.0
"""A workload that has had no pod for so long is started anew, and may evict others again."""
_PATIENCE_SECONDS = 600.0
"""How much longer a hold lasts while the scheduler waits for a pod's volumes, which is its own limit. Also if pods were
evicted for the hold: an outage of the scheduler must not make that happen twice."""
_NUDGE_AFTER_SECONDS = (3, 10, 25)
"""Kubelet may ask for a claim before the API server's node authorizer knows of the binding, and then rests a minute."""


class Timers:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._protected_since: float | None = None
        self._ticked_at: float | None = None
        self._vacancies: dict[Holder, tuple[float, float]] = {}
        """When each began, and when it ends."""
        self._unprepared_since: dict[PodKey, float] = {}

    def lapsed_holds(self, calls: Mapping[Holder, Call], now: float) -> list[SendBack]:
        def has_lapsed(key: PodKey, expires: float) -> bool:
            return expires + _PATIENCE_SECONDS * (key in calls and calls[key].is_patient) <= now

        timed = ((key, hold.expires) for key, hold in self._ledger.holds.items() if isinstance(key, PodKey))
        return [SendBack(key) for key, expires in timed if expires is not None and has_lapsed(key, expires)]

    def lapsed_vacancies(self, now: float) -> list[Wait]:
        """A replacement may not be made before the last of the old pods has gone."""
        ledger, earlier, self._vacancies = self._ledger, self._vacancies, {}
        for lineage in ledger.vacancies_of.groups():
            is_emptying = any(pod.deleting for pod in ledger.pods_of[lineage])
            for each in ledger.vacancies_of[lineage]:
                began, ends = earlier.get(each.holder, (now, now + vacancies.SECONDS))
                is_early = is_emptying or vacancies.is_early(ledger, each) or ledger.departing(each.node)
                ends = now + vacancies.SECONDS if is_early else ends
                self._vacancies[each.holder] = began, min(ends, began + vacancies.LONGEST_SECONDS)
        return [Wait(key) for key, (_, ends) in self._vacancies.items() if ends <= now]

    def due_for_a_nudge(self, now: float) -> list[PodKey]:
        ledger, earlier = self._ledger, self._ledger.nudges
        self._unprepared_since = {pod.key: self._unprepared_since.get(pod.key, now) for pod in ledger.unprepared[True]}
        ledger.nudges = {key: bisect(_NUDGE_AFTER_SECONDS, now - at) for key, at in self._unprepared_since.items()}
        return [key for key, count in ledger.nudges.items() if count > earlier.get(key, 0)]

    def lift_restraints(self, now: float) -> bool:
        """Returns whether anyone may be evicted or moved who might not before."""
        ledger = self._ledger
        if ledger.protected and self._protected_since is None:
            self._protected_since = now
        if is_due := self._protected_since is not None and now >= self._protected_since + PROTECTED_SECONDS:
            ledger.protected.clear()
            self._protected_since = None
        cooled = [
            (each, key)
            for each in (ledger.cooling, ledger.newcomers, ledger.searched_in_vain)
            for key in each
            if each[key] <= now
        ]
        for each, key in cooled:
            del each[key]
        seen = ((lineage, now if lineage in ledger.pods_of else at) for lineage, at in ledger.idled.items())
        ledger.idled = {lineage: at for lineage, at in seen if now < at + _FORGIVEN_SECONDS}
        before, passed = ledger.moves_left, 0 if self._ticked_at is None else now - self._ticked_at
        ledger.moves_left, self._ticked_at = min(before + passed / SECONDS_PER_MOVE, MOST_MOVES_AT_ONCE), now
        return is_due or bool(cooled) or int(ledger.moves_left) > int(before)
