"""A released class. `scheduling.cycle` now does its work."""

from collections.abc import Callable

from gpuslice_operator.claims import precedence
from gpuslice_operator.claims.outcomes import Claim
from gpuslice_operator.claims.waiting_list import Waiter
from gpuslice_operator.ledger.keys import Holder
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.promises import Earmark

PROTECTED_SECONDS = 15.0
"""How long an eviction that was refused is not tried again."""


class Earmarks:
    def __init__(self, ledger: Ledger, claim_of: Callable[[Holder], Claim]) -> None:
        """`claim_of` gives None for a holder that does not wait."""
        self._ledger = ledger
        self._claim_of = claim_of
        self._nobody_to_evict_for: set[object] = set()
        """Likenesses of waiters. Looking for victims is costly, and the scheduler asks again and again."""
        self._protected_since: float | None = None
        self._changed: set[Holder] = set()

    def put(self, holder: Holder, earmark: Earmark | None) -> None:
        if earmark != self._ledger.earmarks.get(holder):
            self._ledger.set_earmark(holder, earmark)
            self._changed.add(holder)

    def renew(self, holder: Holder) -> Earmark | None:
        if earmark := self._ledger.earmarks.get(holder):
            self.put(holder, precedence.renewed(self._ledger, earmark, self._claim_of(holder)))
        return self._ledger.earmarks.get(holder)

    def preemption_for(self, waiter: Waiter) -> Earmark | None:
        """A new plan, unless it has one already."""
        earlier = self._ledger.earmarks.get(waiter.holder)
        if (earlier and earlier.victims is not None) or waiter.likeness in self._nobody_to_evict_for:
            return None
        plan = precedence.by_preemption(self._ledger, self._claim_of(waiter.holder))
        if plan is None:
            self._nobody_to_evict_for.add(waiter.likeness)
        return plan

    def is_worth_trying_again(self, fleet_changed: bool, now: float) -> bool:
        """Call it every second or so. It ends the protection of pods whose eviction was refused."""
        if self._ledger.protected and self._protected_since is None:
            self._protected_since = now
        is_due = self._protected_since is not None and now >= self._protected_since + PROTECTED_SECONDS
        if is_due:
            self._ledger.protected.clear()
            self._protected_since = None
        if is_due or fleet_changed:
            self._nobody_to_evict_for.clear()
        return is_due or fleet_changed

    def take_changed(self) -> set[Holder]:
        changed, self._changed = self._changed, set()
        return changed
