"""Kubeconfigs with a proxy or an exec plugin, against a real API server."""

import asyncio
import base64
import json
import ssl
import sys
import time
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import pytest
from typer.testing import CliRunner

from gpuslice_cli.main import app
from gpuslice_crds.base import timestamp
from gpuslice_kube.client import ApiError, connect
from tests.cluster import api_server

EXEC_VERSION = "client.authentication.k8s.io/v1"
PLUGIN = """
import json, os, pathlib
folder = pathlib.Path(__file__).parent
with (folder / "runs").open("a") as runs:
    print(os.environ["KUBERNETES_EXEC_INFO"].strip(), file=runs)
status = json.loads((folder / os.environ["ANSWER"]).read_text())
if isinstance(status, str):
    raise SystemExit(status)
print(json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}))
"""


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with api_server.running(tmp_path_factory.mktemp("login")) as plane:
        yield plane


async def who(client):
    review = await client.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return review["status"]["userInfo"]["username"].rpartition(":")[2]


def top(login):
    return CliRunner().invoke(app, ["top", f"--kubeconfig={login}"], catch_exceptions=False)


@asynccontextmanager
async def proxy(plane, scheme):
    """Yields its address and what it was asked for. Whatever that is, it connects to the test's API server."""
    asked = []

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        if scheme == "socks5":
            await reader.readexactly((await reader.readexactly(2))[1])
            writer.write(b"\5\0")
            asked.append((await reader.read(300)).decode("latin-1"))
            writer.write(b"\5\0\0\1" + bytes(6))
        else:
            asked.append((await reader.readuntil(b"\r\n\r\n")).decode())
            refused = base64.b64encode(b"me:wrong").decode() in asked[-1]
            writer.write(b"HTTP/1.1 407 Who\r\n\r\n" if refused else b"HTTP/1.1 200 OK\r\n\r\n")
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", urlsplit(api_server.address(plane)).port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH) if scheme == "https" else None
    if tls:
        tls.load_cert_chain(*plane.authority.issue("proxy"))
    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", asked


def through(plane, tmp_path, scheme, cluster):
    """Logs in with the cluster's fields that `cluster` makes of the proxy's address."""

    async def scenario():
        async with proxy(plane, scheme) as (address, asked):
            login = api_server.kubeconfig(plane, tmp_path / "config", cluster=cluster(address))
            async with connect("test", login) as client:
                assert await who(client) == "admin"
            return asked

    return asyncio.run(scenario())


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_proxy_url_is_used(plane, tmp_path, scheme):
    assert len(through(plane, tmp_path, scheme, lambda address: {"proxy-url": f"{scheme}://{address}"})) == 1


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_https_proxy_reaches_a_name_that_only_the_proxy_knows(plane, tmp_path, monkeypatch, scheme):
    def cluster(address):
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://{address}")
        monkeypatch.setenv("NO_PROXY", "10.0.0.0/8")
        return {"server": "https://cluster.invalid", "tls-server-name": "localhost"}

    assert "cluster.invalid" in through(plane, tmp_path, scheme, cluster)[0]


def test_the_certificate_is_checked_behind_a_proxy(plane, tmp_path):
    with pytest.raises(ApiError, match="not valid for 'other'"):
        through(plane, tmp_path, "http", lambda at: {"proxy-url": f"http://{at}", "tls-server-name": "other"})


def test_a_proxy_that_refuses_is_named_without_its_password(plane, tmp_path):
    with pytest.raises(ApiError, match=r"the proxy http://127.0.0.1:\d+ \(from proxy-url\).*407") as refusal:
        through(plane, tmp_path, "http", lambda address: {"proxy-url": f"http://me:wrong@{address}"})

    assert "wrong" not in str(refusal.value)


class Plugin:
    def __init__(self, plane, folder, **fields):
        self._folder = folder
        (folder / "plugin").write_text(f"#!{sys.executable}{PLUGIN}")
        (folder / "plugin").chmod(0o700)
        env = [{"name": "ANSWER", "value": "answer"}]
        usual = {"apiVersion": EXEC_VERSION, "command": str(folder / "plugin"), "env": env, "interactiveMode": "Never"}
        self.login = api_server.kubeconfig(plane, folder / "config", user={"exec": usual | fields})

    def answers(self, status):
        (self._folder / "answer").write_text(json.dumps(status))

    @property
    def runs(self):
        return [json.loads(line) for line in (self._folder / "runs").read_text().splitlines()]


def token(plane, name):
    plane.kubectl("create", "serviceaccount", name)
    return {"token": plane.kubectl("create", "token", name).strip()}


def certificate(plane, name):
    pair = plane.authority.issue(name)
    return {"clientCertificateData": pair.cert.read_text(), "clientKeyData": pair.key.read_text()}


@pytest.mark.parametrize("credential", [token, certificate])
def test_a_plugin_runs_again_when_its_credential_expires_and_not_before(plane, tmp_path, credential):
    plugin = Plugin(plane, tmp_path)
    first, second = credential(plane, "first"), credential(plane, "second")
    expiry = int(time.time()) + 5
    plugin.answers(first | {"expirationTimestamp": timestamp(expiry)})

    async def scenario():
        async with connect("test", plugin.login) as client:
            plugin.answers(second)
            assert await who(client) == "first"
            await api_server.until(lambda: time.time() > expiry)
            assert await asyncio.gather(*(who(client) for _ in range(5))) == ["second"] * 5

    asyncio.run(scenario())
    assert len(plugin.runs) == 2


def test_a_plugin_runs_again_after_a_401_once_for_all_who_met_it(plane, tmp_path):
    plugin = Plugin(plane, tmp_path)
    plugin.answers({"token": "revoked"})

    async def scenario():
        async with connect("test", plugin.login) as client:
            plugin.answers(token(plane, "renewed"))
            assert await asyncio.gather(*(who(client) for _ in range(5))) == ["renewed"] * 5

    asyncio.run(scenario())
    assert len(plugin.runs) == 2


def test_a_plugin_whose_tokens_never_work_is_not_run_for_ever(plane, tmp_path):
    plugin = Plugin(plane, tmp_path)
    plugin.answers({"token": "revoked"})

    result = top(plugin.login)

    assert (result.exit_code, len(plugin.runs)) == (1, 2)
    assert "Unauthorized" in result.stderr


def test_a_plugin_that_fails_later_fails_only_that_request(plane, tmp_path):
    plugin = Plugin(plane, tmp_path)
    plugin.answers({"token": "revoked"})

    async def scenario():
        async with connect("test", plugin.login) as client:
            plugin.answers("the session has ended")
            with pytest.raises(ApiError, match="the session has ended"):
                await who(client)
            plugin.answers(token(plane, "back"))
            assert await who(client) == "back"

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("fields", "answer", "message"),
    [
        ({}, "run [bold]sso login", "exited with 1: run [bold]sso login"),
        ({}, {}, "neither status.token nor"),
        ({}, {"token": "s3cret", "expirationTimestamp": "soon"}, "status.expirationTimestamp"),
        ({}, {"clientCertificateData": "x", "clientKeyData": "s3cret"}, "status.clientCertificateData"),
        ({"command": "./absent", "installHint": "get it from IT"}, {}, "get it from IT"),
        ({"args": "one"}, {}, "exec.args"),
        ({"apiVersion": f"{EXEC_VERSION}beta1"}, {"token": "s3cret"}, "exec.apiVersion"),
        ({"interactiveMode": "Always"}, {}, "needs a terminal"),
    ],
)
def test_a_plugins_errors_are_the_commands(plane, tmp_path, fields, answer, message):
    plugin = Plugin(plane, tmp_path, **fields)
    plugin.answers(answer)

    result = top(plugin.login)

    assert result.exit_code == 1
    assert message in result.stderr.partition("error: ")[2]
    assert "s3cret" not in result.stderr


def test_a_plugin_beside_its_kubeconfig_is_told_of_the_cluster_as_by_kubectl(plane, tmp_path):
    plugin = Plugin(plane, tmp_path, command="./plugin", provideClusterInfo=True)
    pair = plane.administrator
    plugin.answers({"clientCertificateData": pair.cert.read_text(), "clientKeyData": pair.key.read_text()})

    assert top(plugin.login).exit_code == 0
    plane.kubectl(f"--kubeconfig={plugin.login}", "get", "--raw=/version")

    ours, kubectls = plugin.runs
    assert ours == kubectls
