"""Labels the files that containers mount. Runtimes relabel volumes, but not the mounts of a CDI spec."""

import logging
import os
from pathlib import Path

log = logging.getLogger(__name__)

_ATTRIBUTE = "security.selinux"
_ANY_CONTAINERS = b"system_u:object_r:container_file_t:s0"


def share_with_containers(path: Path) -> None:
    try:
        label = os.getxattr(path, _ATTRIBUTE)
    except OSError:  # With SELinux off, a new file has no label.
        return
    if label.rstrip(b"\0") != _ANY_CONTAINERS:
        try:
            os.setxattr(path, _ATTRIBUTE, _ANY_CONTAINERS)
        except OSError as error:
            log.warning("cannot label %s, so a confined container will run without limits: %s", path, error)
