"""Answers kubelet's question of whether a container may start."""

import asyncio
import time
from collections.abc import Callable, Mapping

from gpuslice_agent import news
from gpuslice_agent.delivery.courier import GONE, Courier
from gpuslice_agent.delivery.decision import Wait
from gpuslice_agent.kubelet.tickets import Ticket

LONGEST_WAIT_SECONDS = 25.0
"""Kubelet allows the call 30."""
_LONGEST_PREPARATION_SECONDS = 40.0
"""Kubelet allows that call 45."""
_CLAIMS_REMEMBERED = 1024
_SPEC_LOAD_SECONDS = 0.2
"""Runtimes load a new spec in the background. A start that beats them costs a retry, of some 12 s."""


class Gate:
    def __init__(self, courier: Courier) -> None:
        self.on_answer: Callable[[float], None] = lambda seconds: None
        """Is told how long each answer took."""
        self._courier = courier
        self._told: dict[str, Wait] = {}
        """By pod UID."""
        self._told_claims: dict[str, str] = {}

    def ticket_issued(self) -> None:
        self._courier.look_soon()

    async def obstacle(self, handle: str, slots: frozenset[str]) -> str | None:
        started = time.monotonic()
        obstacle = await self._wait_for_leave(handle, slots)
        self.on_answer(time.monotonic() - started)
        return obstacle

    async def prepare(self, namespace: str, uid: str, name: str) -> Mapping[str, str] | str:
        """Kubelet tries again only after a minute, or when the pod changes.

        So it is refused early only for the operator's reason, whose removal from the pod is such a change.
        """
        courier, started = self._courier, time.monotonic()
        deadline = started + _LONGEST_PREPARATION_SECONDS
        await courier.fresh_round()
        while True:
            next_round = courier.rounds.subscribe()
            tickets = courier.prepared(namespace, uid) or {}
            opened = [at for ticket in tickets.values() if (at := courier.store.specs.announced_at(ticket))]
            if tickets and len(opened) == len(tickets):
                await asyncio.sleep(max(opened) + _SPEC_LOAD_SECONDS - time.monotonic())
                self.on_answer(time.monotonic() - started)
                return tickets
            users = courier.users_of(namespace, name)
            staying = [pod for pod in users if not pod.deleting]
            if users and not staying:
                return GONE.message
            if staying and all(pod.waiting for pod in staying) and self._is_untold(uid, staying[0].waiting or ""):
                return staying[0].waiting or ""
            if time.monotonic() >= deadline:
                waits = (courier.waits[pod.uid].message for pod in staying if pod.uid in courier.waits)
                return (
                    courier.trouble[1] if courier.trouble else next(waits, "waiting for the operator to assign a slice")
                )
            await news.wait(next_round, deadline - time.monotonic())

    def _is_untold(self, claim_uid: str, reason: str) -> bool:
        """If kubelet asks again under the same reason, it may well have seen that removed before we have."""
        before = self._told_claims.pop(claim_uid, None)
        self._told_claims[claim_uid] = reason
        if len(self._told_claims) > _CLAIMS_REMEMBERED:
            del self._told_claims[next(iter(self._told_claims))]
        return before != reason

    async def _wait_for_leave(self, handle: str, slots: frozenset[str]) -> str | None:
        """A new reason is returned at once, so that the user sees it. Kubelet's retry then waits for a change."""
        courier = self._courier
        deadline = time.monotonic() + LONGEST_WAIT_SECONDS
        # Slots are reused, so only a checkpoint read after this call began says whose these are.
        await courier.fresh_round()
        while True:
            next_round = courier.rounds.subscribe()
            # Kubelet passes an init container's slots on within its pod, so several tickets can match.
            tickets = [each for each in courier.tickets if (each.handle, each.slots) == (handle, slots)]
            opened = [at for ticket in tickets if (at := courier.store.specs.announced_at(ticket.id))]
            if tickets and len(opened) == len(tickets):
                await asyncio.sleep(max(opened) + _SPEC_LOAD_SECONDS - time.monotonic())
                return None
            wait = self._reason(tickets)
            if wait is GONE or self._is_news(tickets, wait) or time.monotonic() >= deadline:
                return wait.message
            await news.wait(next_round, deadline - time.monotonic())

    def _reason(self, tickets: list[Ticket]) -> Wait:
        if self._courier.trouble:
            return Wait(self._courier.trouble[1], lasting=True)
        if not tickets:
            return Wait("kubelet has no ticket for this container, as if another plugin admitted it; delete the pod")
        return self._courier.waits.get(tickets[0].pod_uid) or Wait("its slice is being prepared")

    def _is_news(self, tickets: list[Ticket], wait: Wait) -> bool:
        if not wait.lasting:
            return False
        self._told = {uid: told for uid, told in self._told.items() if uid in self._courier.waits}
        if not tickets:
            return True
        before, self._told[tickets[0].pod_uid] = self._told.get(tickets[0].pod_uid), wait
        return before != wait
