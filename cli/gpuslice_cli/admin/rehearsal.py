"""Runs the operator's cycle over a ledger that a command has read, with our own guess at the scheduler. No I/O."""

from collections.abc import Iterable

from gpuslice_crds import names
from gpuslice_operator.ledger.keys import Holder
from gpuslice_operator.ledger.ledger import Ledger
from gpuslice_operator.ledger.records import PodRecord
from gpuslice_operator.placement.place import Placer
from gpuslice_operator.scheduling import wants
from gpuslice_operator.scheduling.cycle import Plan, cycle
from gpuslice_operator.scheduling.displacement import Searched
from gpuslice_operator.scheduling.queue import Call, Due, Heard, Queue, entry_of


def rehearse(ledger: Ledger, holders: Iterable[Holder], with_victims: bool) -> Plan:
    queue = Queue()
    for holder in holders:
        pod = ledger.pod_of(holder)
        if pod and pod.node is None and pod.scheduler == names.SCHEDULER and not pod.gates:
            queue.calls[holder] = Call(_candidates(ledger, pod))
        if (want := wants.of(ledger, holder, queue.candidates_of(holder))) is not None:
            queue.put(holder, entry := entry_of(ledger, holder, want))
            queue.mark(Due(entry, everywhere=True, searched=Searched() if with_victims else None))
    return cycle(ledger, queue.take_due(0), Placer(), heard=Heard(queue.calls))


def _candidates(ledger: Ledger, pod: PodRecord) -> frozenset[str]:
    """A gang's plan minds the CPUs itself."""
    nodes = (name for name in (ledger.our_nodes() if pod.wants_devices else ledger.nodes))
    admitted = (name for name in nodes if pod.node_rules.admit(ledger.view(name)))
    return frozenset(name for name in admitted if pod.member or pod.host.fits_in(ledger.spare_host(name, [pod.key])))
