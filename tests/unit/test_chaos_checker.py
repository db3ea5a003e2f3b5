"""A checker that cannot fail proves nothing, so each of its rules is shown a fault."""

from dataclasses import replace

import pytest

from tests.chaos import checker
from tests.chaos.containers import Seen

SEEN = Seen("u1", "main", "a1", (("GPU-0", 6000, 40),), frozenset(["nvidia0"]))
NODES = [{"metadata": {"name": "n"}, "status": {"devices": [{"uuid": "GPU-0", "allocatableMiB": 10000}]}}]
HELD = {
    "metadata": {"name": "a1", "labels": {"gpuslice.dev/pod-uid": "u1", "gpuslice.dev/container": "main"}},
    "spec": {"sharing": "Exclusive"},
    "status": {"devices": [{"uuid": "GPU-0", "index": 0, "memoryMiB": 6000, "compute": 40}]},
}


def pod(uid="u1", phase="Running", mib=0, **status):
    metadata = {"name": uid, "uid": uid, "labels": {"placed-by": "nodeName", "plain-mib": str(mib)}}
    return {"metadata": metadata, "spec": {"nodeName": "n"}, "status": {"phase": phase} | status}


@pytest.mark.parametrize(("mib", "compute", "is_over"), [(4000, 60, False), (4001, 0, True), (100, 61, True)])
def test_a_device_over_its_capacity(mib, compute, is_over):
    other = replace(SEEN, allocation="a2", slices=(("GPU-0", mib, compute),))
    assert bool(checker.over_capacity({SEEN, other}, {"GPU-0": 10000})) is is_over


def test_two_pods_on_an_exclusive_slice():
    assert not checker.shared_though_exclusive({SEEN, replace(SEEN, container="side")}, [HELD])
    assert checker.shared_though_exclusive({SEEN, replace(SEEN, pod_uid="u2")}, [HELD])


@pytest.mark.parametrize(
    "wrong",
    [{"allocation": "a2"}, {"slices": ()}, {"slices": (("GPU-1", 6000, 40),)}, {"device_nodes": frozenset()}],
    ids=str,
)
def test_a_container_with_something_else_than_its_allocation(wrong):
    assert not list(checker.mismatches({SEEN}, [HELD], [pod()]))
    assert list(checker.mismatches({replace(SEEN, **wrong)}, [HELD], [pod()]))


def test_a_slice_that_outlives_its_pod():
    assert [bool(checker.leaks([HELD], pods)) for pods in ([pod()], [pod(phase="Failed")], [])] == [False, True, True]


def test_a_pod_that_waits_with_room_or_with_its_slice():
    def waits(waiter):
        return bool(list(checker.waiting_in_vain([HELD], [waiter], NODES)))

    assert [waits(pod("u2", "Pending", mib)) for mib in (4000, 4001)] == [True, False]
    assert waits(pod("u1", "Pending"))


def test_a_restart_of_a_container_that_ran():
    status = {"restartCount": 1, "lastState": {"terminated": {"startedAt": "2026-01-01T00:00:00Z"}}}
    assert list(checker.restarts([pod(containerStatuses=[status])]))


@pytest.mark.parametrize(
    ("reason", "disturbed", "is_excused"),
    [("UnexpectedAdmissionError", True, True), ("UnexpectedAdmissionError", False, False), ("Error", True, False)],
)
def test_a_pod_that_fails_outside_kubelets_windows(reason, disturbed, is_excused):
    excused, complaints = checker.failures([pod(phase="Failed", reason=reason)], lambda node: disturbed, {})
    assert (bool(excused), bool(complaints)) == (is_excused, not is_excused)


@pytest.mark.parametrize(
    ("policy", "is_deleted", "counts"),
    [("Never", False, (1, 0)), ("OnFailure", False, (0, 1)), ("OnFailure", True, (0, 0))],
)
def test_a_start_that_was_cut_short_ends_only_a_pod_that_may_not_restart(policy, is_deleted, counts):
    failed = pod(phase="Failed", containerStatuses=[{"state": {"terminated": {"message": "context canceled"}}}])
    failed["spec"]["restartPolicy"] = policy
    failed["metadata"] |= {"deletionTimestamp": "2026-01-01T00:00:00Z"} if is_deleted else {}
    assert tuple(map(len, checker.failures([failed], lambda node: True, {}))) == counts
