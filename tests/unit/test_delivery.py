import base64
import json

import pytest

from gpuslice_agent.delivery import cdi
from gpuslice_agent.delivery.decision import Deliver, LocalPod, NodeState, Refuse, Wait, decide, growth
from gpuslice_agent.kubelet import checkpoint, tickets
from gpuslice_agent.kubelet.deviceplugin_pb2 import CdiDevice, ContainerResponse
from gpuslice_agent.kubelet.tickets import Ticket
from gpuslice_agent.vendors.nvidia_driver import DriverFiles
from gpuslice_agent.vendors.nvidia_toolkit import Toolkit
from gpuslice_crds.allocation import GPUAllocation
from gpuslice_crds.node import Device, NodeSpec
from gpuslice_crds.pods import Stage

CARD = Device(
    uuid="GPU-a", index=0, minor=3, vendor="nvidia", model="A10", memory_mib=8000, allocatable_mib=8000, healthy=True
)


def bound(name, mib, pod=None, container="main", namespace="team", **status):
    labels = {"gpuslice.dev/pod-uid": pod, "gpuslice.dev/container": container} if pod else {}
    devices = [{"uuid": "GPU-a", "index": 0, "memoryMiB": mib, "compute": 0}]
    metadata = {"name": name, "uid": name, "namespace": namespace, "labels": labels}
    return GPUAllocation.model_validate(
        {"metadata": metadata, "status": {"phase": "Bound", "devices": devices} | status}
    )


def state(*allocations, delivered=(), refused=(), card=CARD):
    return NodeState(
        {each.metadata.uid: each for each in allocations}, {card.uuid: card}, NodeSpec(), delivered, refused
    )


def ask(uid, node, containers=("main",)):
    pod = LocalPod(uid, "team", False, False, dict.fromkeys(containers, Stage()), None)
    return decide(pod, [Ticket(f"{uid}-{name}", uid, name, "nvidia.com/gpu", frozenset()) for name in containers], node)


def test_a_pod_gets_nothing_until_all_its_allocations_are_bound():
    a, b = bound("a", 1000, "p", "a"), bound("b", 2000, "p", "b")

    assert isinstance(ask("p", state(a), "ab"), Wait)
    assert {each.container: each.allocation for each in ask("p", state(a, b), "ab").deliveries} == {"a": "a", "b": "b"}


def test_an_allocation_of_another_namespace_is_never_delivered():
    assert isinstance(ask("p", state(bound("forged", 1000, "p", namespace="other"))), Wait)


def test_what_two_operators_overbooked_is_refused_for_good():
    first, second = bound("first", 5000, "p1"), bound("second", 5000, "p2")
    delivered = ask("p1", state(first)).deliveries

    outcome = ask("p2", state(first, second, delivered=delivered))
    assert isinstance(outcome, Refuse)
    assert [(each.uid, "10000 of 8000 MiB" in each.message) for each in outcome.refusals] == [("second", True)]
    # Room has appeared, but the operator may already be moving this version.
    assert isinstance(ask("p2", state(second, refused=outcome.refusals)), Wait)


def test_a_released_slice_whose_container_still_runs_is_waited_for():
    delivered = ask("p1", state(bound("first", 5000, "p1"))).deliveries

    assert "container to exit" in ask("p2", state(bound("second", 5000, "p2"), delivered=delivered)).message


def test_a_card_that_failed_since_the_placement_is_refused():
    sick = CARD.changed(healthy=False, reason="Xid 79")
    assert "Xid 79" in ask("p", state(bound("a", 1000, "p"), card=sick)).refusals[0].message


@pytest.mark.parametrize(("sharing", "outcome"), [("Shared", Deliver), ("Exclusive", Wait)])
def test_a_second_pod_joins_a_reservation_only_if_it_is_shared(sharing, outcome):
    def reservation(user):
        return bound("r", 8000, sharing=sharing, pods=[{"name": user, "uid": user}])

    delivered = ask("p1", state(reservation("p1"))).deliveries
    assert isinstance(ask("p2", state(reservation("p2"), delivered=delivered)), outcome)


def test_the_toolkits_edits_are_copied_and_our_variables_win(tmp_path):
    (tmp_path / "broken.yaml").write_text("{")
    (tmp_path / "nvidia.yaml").write_text("""
        cdiVersion: 0.7.0
        kind: nvidia.com/gpu
        containerEdits: {env: [NVIDIA_VISIBLE_DEVICES=void, KEPT=1], hooks: [{hookName: createContainer, path: /hook}]}
        devices:
          - {name: GPU-a, containerEdits: {deviceNodes: [{path: /dev/nvidia3}]}}
          - {name: GPU-b, containerEdits: {deviceNodes: [{path: /dev/nvidia4}]}}
    """)
    (delivery,) = ask("p", state(bound("a", 1000, "p"))).deliveries

    spec = cdi.spec(delivery, Toolkit([tmp_path], DriverFiles(tmp_path)).edits([CARD]), [])

    edits = spec["devices"][0]["containerEdits"]
    assert (spec["cdiVersion"], edits["deviceNodes"], len(edits["hooks"])) == ("0.7.0", [{"path": "/dev/nvidia3"}], 1)
    assert edits["env"][:2] == ["KEPT=1", "NVIDIA_VISIBLE_DEVICES=GPU-a"]


def test_with_no_toolkit_spec_the_device_node_is_named_by_its_minor_number(tmp_path):
    edits = Toolkit([tmp_path / "missing"], DriverFiles(tmp_path)).edits([CARD])

    assert edits.container_edits["deviceNodes"][0] == {"path": "/dev/nvidia3"}
    assert edits.variables == {"NVIDIA_VISIBLE_DEVICES": "GPU-a"}


def entry(cdi_name, **fields):
    reply = ContainerResponse(cdi_devices=[CdiDevice(name=cdi_name)]).SerializeToString()
    known = {"PodUID": "p", "ContainerName": "c", "ResourceName": "nvidia.com/gpu", "DeviceIDs": {"-1": ["slot-1"]}}
    return known | {"AllocResp": base64.b64encode(reply).decode()} | fields


def test_the_checkpoint_yields_our_tickets_and_no_other_plugins():
    name = tickets.new_cdi_name()
    entries = [entry(name), entry("nvidia.com/gpu=0"), entry("gpuslice.dev/slice=../../etc"), {"ResourceName": "x/y"}]

    found = checkpoint.parse(json.dumps({"Data": {"PodDeviceEntries": entries}}).encode()).tickets
    assert found == [Ticket(name.partition("=")[2], "p", "c", "nvidia.com/gpu", frozenset({"slot-1"}))]


@pytest.mark.parametrize(
    "content",
    ["", "[]", '{"Data": {}}', json.dumps({"Data": {"PodDeviceEntries": [entry("x", DeviceIDs=["slot-1"])]}})],
)
def test_a_checkpoint_of_unknown_form_is_never_guessed_at(content):
    with pytest.raises(checkpoint.UnknownCheckpoint):
        checkpoint.parse(content.encode())


def test_a_reservation_that_has_moved_does_not_wait_for_the_user_of_its_old_device():
    old = ask("p1", state(bound("r", 8000, sharing="Exclusive", pods=[{"name": "p1", "uid": "p1"}]))).deliveries
    elsewhere = [{"uuid": "GPU-b", "index": 1, "memoryMiB": 8000, "compute": 0}]
    moved = bound("r", 8000, sharing="Exclusive", pods=[{"name": "p2", "uid": "p2"}], devices=elsewhere)

    (new,) = ask("p2", state(moved, delivered=old, card=CARD.changed(uuid="GPU-b", index=1))).deliveries
    assert new.budget != old[0].budget


def test_a_reservation_grows_only_once_a_deleted_pods_container_has_left_the_room():
    def reservation(mib):
        return bound("r", mib, sharing="Shared", pods=[{"name": name, "uid": name} for name in ("p1", "p2")])

    users = [each for name in ("p1", "p2") for each in ask(name, state(reservation(2000))).deliveries]
    lingering = ask("gone", state(bound("gone", 5000, "gone"))).deliveries

    assert growth(state(reservation(6000), delivered=[*users, *lingering])) == []
    grown = growth(state(reservation(6000), delivered=users))
    assert [each.devices[0].memory_mib for each in grown] == [6000, 6000]
    assert growth(state(reservation(6000), delivered=grown)) == growth(state(reservation(1000), delivered=grown)) == []
