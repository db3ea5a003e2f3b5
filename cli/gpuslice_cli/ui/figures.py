"""The commands' results for one state of the cluster. Each is worked out when first wanted, and once. No I/O."""

from functools import cached_property
from typing import NamedTuple

from gpuslice_cli.admin import cards, hearsay, why
from gpuslice_cli.admin.answers import Answer
from gpuslice_cli.admin.cards import Overview
from gpuslice_cli.admin.picture import Picture
from gpuslice_cli.usage import waste
from gpuslice_cli.usage.groups import By
from gpuslice_crds.allocation import Phase
from gpuslice_crds.base import Json
from gpuslice_operator.ledger.keys import AllocationKey, Holder, PodKey
from gpuslice_operator.scheduling import lending
from gpuslice_operator.scheduling import pods as pod_rules
from gpuslice_operator.scheduling.ranks import rank_of

_MOST_NODES_TO_SEARCH = 32
"""In a larger fleet a list has the operator's last word for each entry, and only the chosen one gets a search."""


class Waiter(NamedTuple):
    kind: str
    namespace: str
    name: str
    body: Json
    priority: int
    borrows: bool


class Figures:
    def __init__(self, picture: Picture, now: float) -> None:
        self.picture = picture
        self.now = now
        self.seconds_spent = 0.0
        self._reports: dict[tuple[By, str], waste.Report] = {}
        self._answers: dict[str, Answer] = {}

    @cached_property
    def overview(self) -> Overview:
        return cards.overview(self.picture, None)

    @cached_property
    def queue(self) -> list[Waiter]:
        """In the operator's order: by priority and age, and those that would borrow last."""
        picture, ledger = self.picture, self.picture.ledger
        holders: list[Holder] = [
            key
            for key, pod in ledger.pods.items()
            if key in picture.pod_bodies and pod.wants_room
            if (not pod_rules.is_served(ledger, pod) if pod.wants_devices else pod.node is None)
        ]
        holders += [key for key, e in ledger.allocations.items() if not e.pod_uid and e.status.phase is Phase.PENDING]
        shares = {each: lending.share_if_served(ledger, each) if picture.has_fleet else 0 for each in holders}
        ranks = {each: rank_of(ledger, each) for each in holders}

        def waiter(holder: Holder) -> Waiter:
            is_pod = isinstance(holder, PodKey)
            body = picture.pod_bodies[holder] if isinstance(holder, PodKey) else self._body_of(holder)
            kind, name = "Pod" if is_pod else "GPUAllocation", body["metadata"]["name"]
            return Waiter(kind, holder.namespace, name, body, -ranks[holder].urgency, bool(shares[holder]))

        holders.sort(key=ranks.__getitem__)
        # Within a namespace the rank decides, so its first borrower stands for all.
        of_namespace = {each.namespace: shares[each] for each in reversed(holders) if shares[each]}
        holders.sort(key=lambda each: shares[each] and of_namespace[each.namespace])
        return [waiter(each) for each in holders]

    def report(self, by: By, namespace: str) -> waste.Report:
        if (by, namespace) not in self._reports:
            self._reports[by, namespace] = waste.report(self.picture, by, self.now, namespace)
        return self._reports[by, namespace]

    def short_answer(self, waiter: Waiter) -> Answer:
        if len(self.picture.ledger.gpu_nodes) <= _MOST_NODES_TO_SEARCH:
            return self.answer(waiter.kind, waiter.body)
        return (hearsay.about_pod if waiter.kind == "Pod" else hearsay.about_allocation)(self.picture, waiter.body)

    def answer(self, kind: str, body: Json) -> Answer:
        if (uid := body["metadata"]["uid"]) not in self._answers:
            self._answers[uid] = why.answer(self.picture, kind, body)
        return self._answers[uid]

    def find(self, kind: str, namespace: str, name: str) -> Json | None:
        if kind == "Pod":
            own = (pod for key, pod in self.picture.pod_bodies.items() if key.namespace == namespace)
            return next((pod for pod in own if pod["metadata"]["name"] == name), None)
        key = AllocationKey(namespace, name)
        return self._body_of(key) if key in self.picture.ledger.allocations else None

    def _body_of(self, holder: Holder) -> Json:
        assert isinstance(holder, AllocationKey)
        return self.picture.ledger.allocations[holder].to_json()
