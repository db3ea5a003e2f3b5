"""The codes and sentences for one that gives way, or may have to."""

from gpuslice_crds.reasons import Reason
from gpuslice_operator.placement.fleet import Why
from gpuslice_operator.placement.grounds import Borrowed, Ground, Idle, Moved, Outranked, Stranded, Unused, WithItsGang


def about_eviction(ground: Ground, node: str, taker: str, priority: int) -> Why:
    """`taker` is such as "pod team/train-0"."""
    room = f"to make room on node {node} for {taker}"
    match ground:
        case Outranked():
            return Why(Reason.PREEMPTED, f"{room}, of priority {priority}")
        case Unused(own):
            return Why(
                Reason.GAVE_WAY, f"gave way while unused, with its priority of {own}, {room}, of priority {priority}"
            )
        case Idle(_, since):
            return Why(Reason.EVICTED_IDLE, f"{room}; it had computed nothing since {since}, {about_victim(ground)}")
        case Borrowed():
            return Why(Reason.RECLAIMED, f"{room}; it was {about_victim(ground)}")
        case Moved():
            return Why(Reason.MOVED, f"{room}; it is {about_victim(ground)}")
        case Stranded() | WithItsGang():
            return Why(Reason.GANG_EVICTED, f"{room}; it was {about_victim(ground)}")


def about_victim(ground: Ground) -> str:
    """What may follow its name and a comma."""
    match ground:
        case Outranked() | Unused():
            return "of lower priority"
        case Idle(seconds):
            return f"past its idle timeout of {duration(seconds)}"
        case Borrowed(key, is_memory, used, guarantee):
            unit = " MiB" if is_memory else "%"
            return (
                f"on borrowed room, with {used}{unit} of {key} held in its namespace and {guarantee}{unit} guaranteed"
            )
        case Moved(node, memory_mib):
            return f"being moved, with {memory_mib} MiB kept for its replacement on node {node}"
        case Stranded(gang, present, size):
            return f"in gang {gang}, which had {present} of {size} members and no room for more"
        case WithItsGang(gang, size):
            return f"in gang {gang}, which cannot work with fewer than {size} members"


def after_an_idler(lack: Why) -> Why:
    return Why(lack.reason, f"{lack.message}; it replaces a pod that was evicted as idle, and so evicts nobody")


def reclaimable(seconds: int, since: str) -> Why:
    idle = f"has computed nothing since {since}, past its idle timeout of {duration(seconds)}"
    return Why(Reason.IDLE, f"{idle}, and may now be evicted for any request that needs its room")


def duration(seconds: int) -> str:
    parts = zip((seconds // 86400, seconds // 3600 % 24, seconds // 60 % 60, seconds % 60), "dhms", strict=True)
    return "".join(f"{amount}{unit}" for amount, unit in parts if amount)
