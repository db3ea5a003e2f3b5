"""Two operators, each with its scheduler: who leads, and the certificate that they share."""

import base64
import json
import os
import signal
import socket
import ssl
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from gpuslice_operator.service import certificates
from gpuslice_sandbox.fleet import Fleet
from gpuslice_sandbox.sandbox import Sandbox
from tests.support.cluster import eventually
from tests.support.commands import fetch, findings, flag, kubectl, metric
from tests.support.manifests import pod

OPERATORS = ("operator", "operator-2")
SECRET = ("secret/gpuslice-webhook", "--namespace=gpuslice-system")
HOST = "gpuslice-webhook.gpuslice-system.svc"


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    fleet = {"nodes": [{"name": "t4", "kubelet": False, "devices": [{"model": "Tesla T4", "memoryMiB": 15360}]}]}
    sandbox = Sandbox(tmp_path_factory.mktemp("replicas"))
    settings = ["operator.replicas=2", "scope.default=out"]
    sandbox.up(Fleet.model_validate(fleet), print, kubelets=False, settings=settings)
    yield sandbox
    sandbox.down()
    for part in OPERATORS:
        assert "Traceback" not in sandbox.part(part).log.read_text()


def ours(name, **amounts):
    return pod(name, labels={"gpuslice.dev/managed": "true"}, **amounts)


def leader_and_standby(sandbox):
    def check():
        leading = {part: metric(sandbox, part, "gpuslice_operator_leader") for part in OPERATORS}
        assert sorted(leading.values()) == [0, 1]
        return sorted(leading, key=leading.get, reverse=True)

    return eventually(check)


def scheduler_of(operator):
    return operator.replace("operator", "scheduler")


def served_certificate(sandbox):
    address = flag(sandbox, "operator", "webhook-address"), int(flag(sandbox, "operator", "webhook-port"))
    return ssl.get_server_certificate(address, timeout=10).encode()


def stored_certificate(cluster):
    return base64.b64decode(fetch(cluster, *SECRET)["data"]["tls.crt"])


def all_serve(cluster, certificate):
    expiry = certificates.KeyPair(certificate, b"").expires.timestamp()
    name = "gpuslice_webhook_certificate_expiry_timestamp_seconds"
    eventually(lambda: all(metric(cluster.sandbox, part, name) == expiry for part in OPERATORS))
    eventually(lambda: all(served_certificate(cluster.sandbox) == certificate for _ in range(10)))


def test_out_of_scope_by_default_takes_only_what_opts_in(cluster):
    def scheduler(body):
        return json.loads(cluster.apply(body, dry_run=True).stdout)["spec"]["schedulerName"]

    assert scheduler(pod("plain", gpu=1)) == "default-scheduler"
    assert scheduler(ours("labelled", gpu=1)) == "gpuslice-scheduler"
    cluster.patch("Namespace", cluster.namespace, {"metadata": {"labels": {"gpuslice.dev/managed": "true"}}})
    eventually(lambda: scheduler(pod("plain", gpu=1)) == "gpuslice-scheduler")


def test_only_the_leader_answers_its_scheduler_and_reports_the_fleet(cluster):
    leader, standby = leader_and_standby(cluster.sandbox)
    cluster.create(ours("fits", mem=10000), ours("waits", mem=10000))
    cluster.allocated("t4", 10000)

    eventually(lambda: metric(cluster.sandbox, leader, "gpuslice_waiting_requests", reason="NoRoom") == 1)
    assert metric(cluster.sandbox, leader, "gpuslice_node_memory_allocated_bytes", node="t4") == 10000 * 2**20
    assert metric(cluster.sandbox, leader, "gpuslice_operator_call_seconds_count", call="bind") == 1
    assert metric(cluster.sandbox, standby, "gpuslice_waiting_requests") is None
    assert metric(cluster.sandbox, standby, "gpuslice_operator_write_seconds_count") is None
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(flag(cluster.sandbox, standby, "extender-port"))))
    assert findings(cluster) == (0, [])


def test_the_standby_takes_over_and_a_paused_leader_wakes_only_to_leave(cluster):
    sandbox = cluster.sandbox
    leader, standby = leader_and_standby(sandbox)
    cluster.create(ours("first", mem=10000))
    cluster.bound("first")
    cluster.create(ours("second", mem=10000), ours("third", mem=10000))
    cluster.unschedulable("second"), cluster.unschedulable("third")

    os.kill(sandbox.part(leader).pid, signal.SIGSTOP)
    os.kill(sandbox.part(scheduler_of(leader)).pid, signal.SIGTERM)  # As its liveness probe would.
    cluster.delete("Pod", "first")

    eventually(lambda: metric(sandbox, standby, "gpuslice_operator_leader") == 1)
    (granted,) = eventually(
        lambda: [each for each in cluster.list("GPUAllocation") if "first" not in each["metadata"]["name"]]
    )
    os.kill(sandbox.part(leader).pid, signal.SIGCONT)
    eventually(lambda: sandbox.part(leader).pid is None)
    assert "error: the Lease gpuslice-scheduler has passed to" in sandbox.part(leader).log.read_text()
    cluster.allocated("t4", 10000)
    assert [each["metadata"]["name"] for each in cluster.list("GPUAllocation")] == [granted["metadata"]["name"]]

    sandbox.start(leader), sandbox.start(scheduler_of(leader))
    assert leader_and_standby(sandbox) == [standby, leader]


@contextmanager
def stream_of_admissions(cluster):
    """Yields the list of refusals."""
    refusals, done = [], threading.Event()

    def admit():
        while not done.is_set():
            if (result := cluster.apply(ours("probe", mem=1000), dry_run=True)).returncode:
                refusals.append(result.stderr)

    thread = threading.Thread(target=admit)
    thread.start()
    try:
        yield refusals
    finally:
        done.set()
        thread.join()


def test_an_ageing_certificate_is_replaced_with_no_call_refused(cluster):
    def store(pairs):
        patch = json.dumps({"data": certificates.to_secret(pairs)})
        assert kubectl(cluster, "patch", *SECRET, "--type=merge", f"--patch={patch}").returncode == 0

    # It comes due for renewal a few seconds from now, and any news makes the operators look.
    due = datetime.now(UTC) + timedelta(seconds=6)
    ageing = certificates.issue(HOST, due - certificates.LIFETIME + certificates.RENEW_WITH)
    store([ageing, *certificates.from_secret(fetch(cluster, *SECRET)["data"], datetime.now(UTC))])

    with stream_of_admissions(cluster) as refusals:

        def renewed():
            kubectl(cluster, "annotate", *SECRET, "--overwrite", f"seen={datetime.now(UTC)}")
            return stored_certificate(cluster) != ageing.certificate

        eventually(renewed)
        all_serve(cluster, stored_certificate(cluster))

    assert refusals == []
    assert base64.b64decode(fetch(cluster, *SECRET)["data"]["previous.crt"]) == ageing.certificate


@pytest.mark.parametrize(
    "damage",
    [["delete"], ["patch", '--patch={"data":{"tls.key":"anVuaw==","previous.key":null}}']],
    ids=["lost", "broken"],
)
def test_a_damaged_secret_is_made_anew(cluster, damage):
    before = stored_certificate(cluster)

    assert kubectl(cluster, damage[0], *SECRET, *damage[1:]).returncode == 0

    eventually(lambda: stored_certificate(cluster) != before)
    all_serve(cluster, stored_certificate(cluster))
    eventually(lambda: cluster.apply(ours("probe", mem=1000), dry_run=True).returncode == 0)


def test_a_certificate_of_ones_own_is_served_and_its_bundle_left_alone(cluster, tmp_path):
    sandbox, own = cluster.sandbox, certificates.issue(HOST, datetime.now(UTC))
    for name, content in zip(("crt", "key"), own, strict=True):
        (tmp_path / name).write_bytes(content)
    for part in OPERATORS:
        sandbox.kill(part)
    webhooks = fetch(cluster, "mutatingwebhookconfiguration/gpuslice")
    for webhook in webhooks["webhooks"]:
        webhook["clientConfig"]["caBundle"] = certificates.bundle([own])
    assert kubectl(cluster, "replace", "--filename=-", stdin=json.dumps(webhooks)).returncode == 0

    argv, env = sandbox.part("operator").command()
    sandbox.part("operator").define([*argv, f"--tls-cert={tmp_path}/crt", f"--tls-key={tmp_path}/key"], env)
    sandbox.start("operator")

    assert served_certificate(sandbox) == own.certificate
    assert fetch(cluster, "mutatingwebhookconfiguration/gpuslice")["webhooks"] == webhooks["webhooks"]
