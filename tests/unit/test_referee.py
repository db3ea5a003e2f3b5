"""The referee believes no earmark: it is shown made-up ones, on a card of 10000 MiB."""

import pytest

from tests.support import manifests
from tests.support.referee import Referee


def pod(name, mib, second, node=None, priority=0):
    spec = {"schedulerName": "gpuslice-scheduler", "priority": priority} | ({"nodeName": node} if node else {})
    body = manifests.pod(name, gpu=1, mem=mib, spec=spec)
    body["metadata"] |= {"uid": name, "namespace": "team", "creationTimestamp": f"2026-01-01T00:00:{second:02}Z"}
    return body | {"status": {"phase": "Running" if node else "Pending"}}


def held(mib):
    return [{"uuid": "GPU-0", "index": 0, "memoryMiB": mib, "compute": 0}]


def complaints(*waiters, tenant_came=5, kept_for="large", kept_mib=8000):
    labels = {"gpuslice.dev/pod-uid": "tenant", "gpuslice.dev/container": "main"}
    slice_ = {"metadata": {"namespace": "team", "labels": labels}, "spec": {}, "status": {"devices": held(4000)}}
    earmark = {"namespace": "team", "name": kept_for, "podUid": kept_for, "devices": held(kept_mib)}
    status = {"devices": [{"uuid": "GPU-0", "allocatableMiB": 10000}], "earmarked": [earmark] if kept_for else []}
    pods = [pod("tenant", 4000, tenant_came, "n"), *waiters]
    return "\n".join(Referee(pods, [slice_], [{"metadata": {"name": "n"}, "status": status}]).complaints())


LARGE, SMALL = pod("large", 8000, 2), pod("small", 3000, 9)


def test_room_that_is_kept_for_one_that_is_ahead_excuses_a_wait():
    assert not complaints(LARGE, SMALL)


@pytest.mark.parametrize(
    ("waiters", "options", "complaint"),
    [
        ([LARGE, SMALL], {"kept_for": None}, "small waits"),
        ([LARGE, pod("small", 3000, 1)], {}, "small waits"),
        ([LARGE, pod("small", 3000, 9, priority=1)], {}, "small waits"),
        ([SMALL], {}, "does not wait"),
        ([SMALL], {"kept_for": "tenant"}, "does not wait"),
        ([LARGE], {"tenant_came": 1}, "cannot have it"),
        ([LARGE], {"kept_mib": 9000}, "asks for less"),
        ([pod("large", 6000, 2)], {"kept_mib": 6000}, "large waits"),
    ],
    ids=[
        "none",
        "younger",
        "less urgent",
        "gone",
        "served",
        "stuck behind an older pod",
        "too much",
        "stuck with room",
    ],
)
def test_an_earmark_that_is_not_due(waiters, options, complaint):
    assert complaint in complaints(*waiters, **options)
