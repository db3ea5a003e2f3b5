"""Asking a sandbox node's agent, and running it otherwise than the sandbox does."""

import os
import signal
import subprocess
from contextlib import contextmanager

import requests

from tests.support import commands
from tests.support.cluster import condition, eventually
from tests.support.node_files import on_node


def agent_says(cluster, node, reason, type_="AgentReady"):
    def check():
        found = condition(cluster.get("GPUNode", node), type_)
        assert found["reason"] == reason, found
        return found

    return eventually(check)


def probe(cluster, node, path, port=None):
    port = port or commands.flag(cluster.sandbox, f"agent/{node}", "metrics-port")
    try:
        return requests.get(f"http://127.0.0.1:{port}{path}", timeout=30)
    except requests.ConnectionError as error:
        raise AssertionError("the agent does not listen") from error


def stop(cluster, node):
    """As kubelet would, so that it says so."""
    part = cluster.sandbox.part(f"agent/{node}")
    if part.pid:
        os.killpg(part.pid, signal.SIGTERM)
        agent_says(cluster, node, "Stopped")
        eventually(lambda: not list(on_node(cluster, node, "/var/lib/kubelet/device-plugins").glob("gpuslice-*")))
    part.kill()


@contextmanager
def with_flags(cluster, node, *flags, **variables):
    part = cluster.sandbox.part(f"agent/{node}")
    argv, env = part.command()
    try:
        part.kill()
        part.define([*argv, *flags], env | variables).start()
        yield
    finally:
        part.kill()
        part.define(argv, env).start()
        eventually(lambda: probe(cluster, node, "/readyz").ok)
        agent_says(cluster, node, "Serving")


def run_once(cluster, node, *flags):
    argv, env = cluster.sandbox.part(f"agent/{node}").command()
    return subprocess.run([*argv, *flags], env=env, capture_output=True, text=True, timeout=90)


def container_id(cluster, name):
    def running():
        status = cluster.get("Pod", name)["status"]["containerStatuses"][0]
        return "running" in status["state"] and status["containerID"]

    return eventually(running)
