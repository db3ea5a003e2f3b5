"""Whatever kubelet's private file holds, the agent reads tickets that are really in it or says that it cannot."""

import base64
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuslice_agent.kubelet import checkpoint
from gpuslice_agent.kubelet.deviceplugin_pb2 import CdiDevice, ContainerResponse
from tests.support.fuzz import JSON, paths, with_value

TICKET = "a" * 32
REPLY = ContainerResponse(cdi_devices=[CdiDevice(name=f"gpuslice.dev/slice={TICKET}")]).SerializeToString()
ENTRY = {
    "PodUID": "p",
    "ContainerName": "c",
    "ResourceName": "nvidia.com/gpu",
    "DeviceIDs": {"-1": ["slot-1"]},
    "AllocResp": base64.b64encode(REPLY).decode(),
}
VALID = {"Data": {"PodDeviceEntries": [ENTRY], "RegisteredDevices": {"nvidia.com/gpu": ["slot-1"]}}, "Checksum": 1}


def check(content):
    with suppress(checkpoint.UnknownCheckpoint):
        state = checkpoint.parse(content)
        for ticket in state.tickets:
            assert set(ticket.id) <= set("0123456789abcdef")
            assert all(isinstance(each, str) for each in (ticket.pod_uid, ticket.container, *ticket.slots))
        assert all(isinstance(uid, str) for uid in state.other_plugins_pods)


@pytest.mark.parametrize("path", paths(VALID), ids=str)
@settings(max_examples=40)
@given(value=JSON)
def test_any_value_in_any_place(path, value):
    check(json.dumps(with_value(VALID, path, value)).encode())


@given(st.integers(0, len(REPLY)), st.integers(0, 4), st.binary(max_size=8))
def test_any_damage_to_our_reply(at, cut, pasted):
    damaged = base64.b64encode(REPLY[:at] + pasted + REPLY[at + cut :]).decode()
    check(json.dumps({"Data": {"PodDeviceEntries": [ENTRY | {"AllocResp": damaged}]}}).encode())


@given(st.integers(0, 300), st.integers(0, 300), st.binary(max_size=8))
def test_any_damage_to_the_text(at, cut, pasted):
    text = json.dumps(VALID).encode()
    check(text[:at] + pasted + text[at + cut :])


@pytest.mark.parametrize("content", [b"[" * 10**6, b"1" * 10**5, b"\xff\xfe\x00"], ids=["deep", "long", "not-text"])
def test_absurd_files_are_refused(content):
    with pytest.raises(checkpoint.UnknownCheckpoint):
        checkpoint.parse(content)


def test_the_undamaged_file_gives_its_ticket():
    assert [each.id for each in checkpoint.parse(json.dumps(VALID).encode()).tickets] == [TICKET]
