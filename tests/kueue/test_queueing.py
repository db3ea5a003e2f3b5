"""The set-up and the limits of docs/kueue.md, under the real Kueue. Each test starts with empty queues and cards."""

from decimal import Decimal

import pytest

from tests.kueue.kueue import CARDS, MIB, QUEUE_NAME, SLICES, WHOLE_CARDS
from tests.support.cluster import condition, eventually
from tests.support.manifests import UNTIL_TOLD, allocation, container, pod, quota

CARD_MIB = 24576
NO_MIB_LEFT = f"insufficient unused quota for {MIB}"
NO_CARD_LEFT = f"insufficient unused quota for {CARDS}"
NEVER_A_CARD = f"insufficient quota for {CARDS}"


def slices_of(cluster, pod_name, container="main"):
    """The MiB that the running container has on each of its cards."""
    return [int(each) for each in cluster.received(pod_name, container)["GPUSLICE_MEMORY_MIB"].split(",")]


def test_the_example_job_is_admitted_and_each_of_its_pods_gets_its_slice(cluster, kueue):
    kueue.apply("job.yaml")

    assert kueue.charge("training") == {MIB: 16000, "cpu": Decimal("0.2"), "memory": 128 * 2**20}
    eventually(lambda: cluster.get("Job", "training")["status"]["ready"] == 2)
    for name in kueue.pods("training"):
        variables = cluster.kubectl("exec", name, "--", "env").stdout.splitlines()
        assert {"GPUSLICE_MEMORY_MIB=8000", "GPUSLICE_COMPUTE=30"} <= set(variables)


def test_a_job_beyond_the_quota_has_no_pod_until_another_ends(cluster, kueue):
    kueue.submit(pod("first", then=UNTIL_TOLD, gpu=1, mem=20000))
    kueue.submit(pod("second", gpu=2, mem=12000))
    assert (kueue.charge("first"), kueue.charge("second")) == ({MIB: 20000}, {MIB: 24000})
    assert slices_of(cluster, kueue.pod("first")) == [20000]
    assert slices_of(cluster, kueue.pod("second")) == [12000, 12000]

    kueue.submit(pod("third", gpu=1, mem=6000))  # The cards have room for it.
    kueue.holds_back("third", f"{NO_MIB_LEFT} in flavor gpuslice, 848 more needed")
    assert len(cluster.list("GPUAllocation")) == 2

    cluster.let_go(kueue.pod("first"))

    assert kueue.charge("third") == {MIB: 6000}
    assert slices_of(cluster, kueue.pod("third")) == [6000]


def test_whole_cards_cost_no_mib_and_wait_for_the_quota_of_their_own_queue(cluster, kueue):
    kueue.submit(pod("first", then=UNTIL_TOLD, gpu=2), WHOLE_CARDS)
    assert kueue.charge("first") == {CARDS: 2}
    assert slices_of(cluster, kueue.pod("first")) == [CARD_MIB, CARD_MIB]

    kueue.submit(pod("second", gpu=1), WHOLE_CARDS)
    kueue.holds_back("second", NO_CARD_LEFT)

    cluster.let_go(kueue.pod("first"))

    assert slices_of(cluster, kueue.pod("second")) == [CARD_MIB]


@pytest.mark.parametrize(
    ("queue", "amounts", "saying"),
    [
        (SLICES, {"gpu": 1}, NEVER_A_CARD),
        (SLICES, {"cores": 30, "gpu": 1}, NEVER_A_CARD),
        (WHOLE_CARDS, {"gpu": 1, "mem": 4000}, f"{MIB} unavailable"),
        (SLICES, {"gpu": 1, "mem": "4Gi"}, f"insufficient quota for {MIB}"),
        (SLICES, {"share": 4}, "aliyun.com/gpu-mem unavailable"),
    ],
    ids=["a card among slices", "compute and no memory", "a slice among cards", "a size", "another format"],
)
def test_some_jobs_are_not_admitted_even_to_an_empty_queue(kueue, queue, amounts, saying):
    kueue.submit(pod("job", **amounts), queue)

    kueue.holds_back("job", saying)


@pytest.mark.parametrize(
    ("amounts", "charged", "slices"),
    [
        ({"gpu": 1, "percent": 50}, 12288, [12288]),
        ({"gpu": 2, "percent": 25}, 12288, [6144, 6144]),
        ({"gpu": 1, "percent": 1}, 246, [245]),
        ({"gpu": 1, "percent": 100}, CARD_MIB, [CARD_MIB]),
        ({"gpu": 1, "percent": 50, "mem": 4000}, 16288, [4000]),
    ],
    ids=["half", "two quarters", "rounded up", "all", "beside gpumem"],
)
def test_a_percentage_costs_that_part_of_a_card(cluster, kueue, amounts, charged, slices):
    kueue.submit(pod("job", **amounts))

    assert kueue.charge("job") == {MIB: charged}
    assert slices_of(cluster, kueue.pod("job")) == slices


@pytest.mark.parametrize(("count", "charged"), [({"gpu": 1}, 16000), ({}, 8000)], ids=["with a count", "without"])
def test_two_containers_cost_double_unless_they_leave_out_the_count(cluster, kueue, count, charged):
    kueue.submit(pod("job", container("a", mem=4000, **count), container("b", mem=4000, **count)))

    assert kueue.charge("job") == {MIB: charged}
    assert [slices_of(cluster, kueue.pod("job"), name) for name in "ab"] == [[4000], [4000]]


def test_a_whole_card_beside_a_slice_is_charged_as_another_such_slice(cluster, kueue):
    kueue.submit(pod("job", container("slice", gpu=1, mem=4000), container("card", gpu=1)))

    assert kueue.charge("job") == {MIB: 8000}
    assert [slices_of(cluster, kueue.pod("job"), name) for name in ("slice", "card")] == [[4000], [CARD_MIB]]


def test_compute_with_neither_memory_nor_a_count_is_a_whole_card_for_free(cluster, kueue):
    kueue.submit(pod("job", cores=30))

    assert kueue.charge("job") == {}
    assert slices_of(cluster, kueue.pod("job")) == [CARD_MIB]


@pytest.mark.parametrize("sharing", ["Exclusive", "PerPod"])
def test_a_job_that_only_names_an_allocation_is_free(cluster, kueue, sharing):
    cluster.create(allocation("declared", memory="6000Mi", sharing=sharing))
    kueue.submit(pod("job", uses="declared"))

    assert kueue.charge("job") == {}
    assert slices_of(cluster, kueue.pod("job")) == [6000]


def test_a_job_that_names_an_allocation_and_a_count_costs_whole_cards(cluster, kueue):
    cluster.create(allocation("declared", memory="6000Mi"))
    kueue.submit(pod("job", uses="declared", gpu=1), WHOLE_CARDS)

    assert kueue.charge("job") == {CARDS: 1}
    assert slices_of(cluster, kueue.pod("job")) == [6000]


def test_a_resource_quota_holds_what_kueue_does_not_charge(cluster, kueue):
    cluster.create(quota(mem=5000), allocation("declared", memory="6000Mi", sharing="PerPod"))
    kueue.submit(pod("job", uses="declared"))

    assert kueue.charge("job") == {}
    cluster.unschedulable(kueue.pod("job"), "would exceed limits.nvidia.com/gpumem")


def test_a_bare_pod_is_charged_as_the_webhook_rewrote_it_and_holds_nothing_while_it_waits(cluster, kueue):
    queued = {QUEUE_NAME: SLICES}
    cluster.create(pod("first", labels=queued, then=UNTIL_TOLD, gpu=2, mem="20Gi", spec={"restartPolicy": "Never"}))
    assert kueue.charge("first") == {MIB: 40960}
    assert slices_of(cluster, "first") == [20480, 20480]

    cluster.create(pod("second", labels=queued, gpu=1, mem=10000))
    kueue.refusal("second", NO_MIB_LEFT)
    assert condition(cluster.get("Pod", "second"), "PodScheduled")["reason"] == "SchedulingGated"
    assert cluster.allocations_of("second") == {}

    cluster.let_go("first")

    assert slices_of(cluster, "second") == [10000]


def test_two_containers_of_a_bare_pod_cost_double_even_without_the_count(cluster, kueue):
    cluster.create(pod("bare", container("a", mem=4000), container("b", mem=4000), labels={QUEUE_NAME: SLICES}))

    assert kueue.charge("bare") == {MIB: 16000}
    assert [slices_of(cluster, "bare", name) for name in "ab"] == [[4000], [4000]]


def test_kueue_preempts_within_its_quota_and_the_slice_passes_on(cluster, kueue):
    kueue.submit(pod("low", gpu=4, mem=12000, spec=cluster.priority(1)))
    assert slices_of(cluster, kueue.pod("low")) == [12000] * 4

    kueue.submit(pod("high", gpu=1, mem=20000, spec=cluster.priority(100)))

    assert slices_of(cluster, kueue.pod("high")) == [20000]
    assert condition(kueue.workload("low"), "Evicted")["reason"] == "Preempted"
    eventually(lambda: not kueue.pods("low"))
    kueue.holds_back("low", NO_MIB_LEFT)


def test_gpuslice_evicts_others_but_not_a_pod_of_kueues(cluster, kueue):
    kueue.submit(pod("queued", gpu=3, mem=16000, spec=cluster.priority(1)))
    slices_of(cluster, queued := kueue.pod("queued"))
    cluster.create(pod("plain", gpu=1, spec=cluster.priority(2)))
    slices_of(cluster, "plain")

    cluster.create(pod("urgent", gpu=1, spec=cluster.priority(100)))

    assert slices_of(cluster, "urgent") == [CARD_MIB]
    eventually(lambda: not cluster.get("Pod", "plain"))  # Though Kueue's pod has the lower priority.
    assert kueue.pods("queued") == [queued]
    assert cluster.terminating() == set()


def test_an_admitted_job_waits_for_room_and_gpuslice_evicts_nobody_for_it(cluster, kueue):
    cluster.create(pod("plain", gpu=4, spec=cluster.priority(1)))
    slices_of(cluster, "plain")

    kueue.submit(pod("queued", gpu=1, mem=4000, spec=cluster.priority(100)))
    assert kueue.charge("queued") == {MIB: 4000}
    cluster.unschedulable(kueue.pod("queued"))

    # An eviction for the Job would come first, and leave none to be made for this pod.
    cluster.create(pod("later", gpu=1, mem=4000, spec=cluster.priority(2)))

    cluster.event("plain", "later")
    assert slices_of(cluster, kueue.pod("queued")) == [4000]
