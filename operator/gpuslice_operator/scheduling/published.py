"""The operator's earmarks as another process can know them, from the GPUNodes and the pods that preempt."""

from collections.abc import Iterator

from gpuslice_crds.charging import Grant
from gpuslice_crds.pods import Stage
from gpuslice_operator.ledger.keys import AllocationKey, PodKey, VacancyKey
from gpuslice_operator.ledger.promises import Earmark, Vacancy
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.ledger.ties import Lineage
from gpuslice_operator.placement.fleet import NO_HOST
from gpuslice_operator.scheduling import precedence, wants
from gpuslice_operator.scheduling.verdicts import Displace, Keep


def verdicts(ledger: Snapshot) -> Iterator[Keep | Displace]:
    for node, gpu_node in ledger.gpu_nodes.items():
        for each in gpu_node.status.earmarked or ():
            holder = PodKey(each.namespace, each.pod_uid) if each.pod_uid else AllocationKey(each.namespace, each.name)
            grants = (Grant("", Stage(), each.devices),)
            if each.replacement_in:
                place = VacancyKey(each.namespace, each.pod_uid or "")
                vacancy = Vacancy(Lineage(each.namespace, each.replacement_in, each.name), each.priority or 0, NO_HOST)
                yield Keep(place, Earmark(place, node, grants, frozenset(), vacancy=vacancy))
            elif wants.of(ledger, holder, [node]):
                yield Keep(holder, Earmark(holder, node, grants))
    # A GPUNode is written some seconds late, but a pod is marked before anyone is evicted for it.
    for key, pod in ledger.pods.items():
        if pod.preempting_on and key not in ledger.earmarks:
            marked = Earmark(key, pod.preempting_on, (), frozenset())
            if earmark := precedence.renewed(ledger, marked, wants.of(ledger, key, [marked.node])):
                yield Displace(key, earmark)
