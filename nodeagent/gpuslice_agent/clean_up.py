"""Hands a node back: removes all that the agent has put on it."""

import errno
import itertools
import shutil
from contextlib import closing

from gpuslice_agent import lock, processes
from gpuslice_agent.delivery import store
from gpuslice_agent.delivery.specs import Specs
from gpuslice_agent.kubelet import claims, sockets
from gpuslice_agent.kubelet.sockets import Owner
from gpuslice_agent.settings import Settings

# By name, since --state-dir may have been pointed at a folder that holds other things too.
_OURS = ("deliveries", "mounts", "budgets", "limiter", "inventory.json", "inventory.tmp", lock.FILE_NAME)


class InUse(Exception):
    pass


def clean_up(settings: Settings) -> None:
    state_dir = settings.state_dir
    deliveries = store.read_records(state_dir)
    users = sorted(
        deliveries[ticket].label if ticket in deliveries else f"the container of PID {pids[0]}"
        for ticket, pids in processes.holders().items()
    )
    if users:
        raise InUse(f"slices are still in use on this node, by {', '.join(users)}; delete those pods first")

    with closing(lock.NodeLock(state_dir)) as node_lock:
        node_lock.take()
        for folder, owner in itertools.product(settings.device_plugin_dirs, (Owner.UNDERSTUDY, Owner.AGENT)):
            sockets.remove(folder, owner)
        if settings.plugin_registry:
            claims.remove_sockets(settings.plugin_registry)
        Specs(settings.cdi_dir).remove_all()
        for path in (state_dir / name for name in _OURS):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
    try:
        state_dir.rmdir()
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.ENOTEMPTY, errno.EROFS):  # A mount point, or not only ours.
            raise
