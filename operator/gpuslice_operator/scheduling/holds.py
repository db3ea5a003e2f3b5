"""The rules of holds: how long one stands, and whether it can still be used."""

from dataclasses import replace

from gpuslice_operator.ledger.keys import AllocationKey, Holder
from gpuslice_operator.ledger.promises import Hold
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.scheduling import pods, reservations


def still_held(ledger: Snapshot, hold: Hold) -> Hold | None:
    if isinstance(hold.holder, AllocationKey):
        reservation = ledger.allocations.get(hold.holder)
        return hold if reservation and reservations.awaits(ledger, reservation, hold) else None
    pod = ledger.pods.get(hold.holder)
    if pod is None or not pod.wants_devices:
        return None
    if pod.node is None:
        return hold if not pod.guided or pods.has_its_turn(ledger, pod, hold) else None
    return replace(hold, expires=None) if pods.awaits(ledger, pod, hold) else None


def is_usable(ledger: Snapshot, hold: Hold) -> bool:
    """Nobody else can have been given the room, but the node or a device may have closed or shrunk."""
    view = ledger.view(hold.node, earmarked_beside(ledger, hold))
    held = {each.uuid for grant in hold.grants for each in grant.devices}
    sound = {
        each.uuid
        for each in view.devices
        if not each.closed and each.load.memory_mib + each.unmanaged_mib <= each.capacity_mib
    }
    return not view.closed and held <= sound and all(spare >= 0 for spare in view.spare_totals.values())


def earmarked_beside(ledger: Snapshot, hold: Hold | None) -> list[Holder]:
    """A hold is a promise, so an earmark on its node waits for its holder too."""
    return [earmark.holder for earmark in ledger.earmarks_on[hold.node]] if hold else []
