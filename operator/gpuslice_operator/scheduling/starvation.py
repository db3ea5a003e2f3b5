"""Keeps a stream of small requests from overtaking a large one for ever.

Small ones may use what a large one cannot. But once only such latecomers stand in its way, the devices are kept for it
as they empty. The rule needs no clock and no memory, so a restart loses nothing.
"""

from collections.abc import Collection

from gpuslice_operator.ledger.keys import Holder, PodKey
from gpuslice_operator.ledger.promises import Earmark
from gpuslice_operator.ledger.snapshot import Snapshot
from gpuslice_operator.placement import search
from gpuslice_operator.scheduling.ranks import Rank, rank_of
from gpuslice_operator.scheduling.requests import Request


def plan_on(
    ledger: Snapshot, request: Request, rank: Rank, node: str, ignoring: Collection[Holder] = ()
) -> Earmark | None:
    holdings, ignoring = ledger.holdings_on(node), only_waiting(ledger, ignoring)
    latecomers = latecomers_on(ledger, node, rank)
    earlier = ledger.earmarks.get(request.holder)
    if not latecomers and not earlier:
        return None
    demand, gone = (
        request.within_quota(ledger, ignoring),
        {request.holder, *ignoring, *latecomers, *ledger.departing(node)},
    )
    if demand.minds_host and not demand.host.fits_in(ledger.spare_host(node, gone)):
        return None
    view = ledger.view(node, gone)
    kept = {held.uuid for grant in earlier.grants for held in grant.devices} if earlier else set()

    # The devices that are kept already, or else those with the fewest pods to wait for.
    costs = [
        -1 if each.uuid in kept else sum(each.uuid in holdings[key] for key in latecomers) for each in view.devices
    ]
    placement = search.fit(demand, view, lambda ask: costs)
    return Earmark(request.holder, node, placement.grants) if placement else None


def only_waiting(ledger: Snapshot, behind: Collection[Holder]) -> list[Holder]:
    """Room for which somebody has been evicted is not kept for another, or that would have been in vain."""
    return [key for key in behind if (earmark := ledger.earmarks.get(key)) is None or earmark.victims is None]


def latecomers_on(ledger: Snapshot, node: str, rank: Rank) -> set[Holder]:
    """A reservation is never expected to end, so waiting for one would only leave the rest of its device idle.

    Nor does a stranded gang wait for another: the room kept for each would stop the other from evicting it.
    """
    later = {key for key in ledger.holdings_on(node) if isinstance(key, PodKey) and _came_after(ledger, key, rank)}
    if _is_stranded(ledger, PodKey(rank.namespace, rank.uid)):
        return {key for key in later if not _is_stranded(ledger, key)}
    return {*later}


def _is_stranded(ledger: Snapshot, key: PodKey) -> bool:
    return bool((gang := ledger.gang_of(key)) and gang.is_stranded)


def _came_after(ledger: Snapshot, key: PodKey, rank: Rank) -> bool:
    other = rank_of(ledger, key) if key in ledger.pods else rank
    return other.urgency >= rank.urgency and other.created > rank.created
