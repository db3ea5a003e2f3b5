"""A kubeconfig's `exec` plugin. The library runs it only once, and hides its prompts and its failures."""

import asyncio
import base64
import json
import os
import ssl
import sys
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import AwareDatetime, ValidationError

from gpuslice_crds.base import Json, Model
from gpuslice_kube import tls
from gpuslice_kube.errors import CredentialsError

_CLUSTER_FIELDS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")


class _Variable(Model):
    name: str
    value: str


class _Settings(Model):
    api_version: str
    command: str
    args: list[str] | None = None
    env: list[_Variable] | None = None
    install_hint: str | None = None
    provide_cluster_info: bool | None = None
    interactive_mode: Literal["Never", "IfAvailable", "Always"] | None = None


class _Status(Model):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: AwareDatetime | None = None


class _Reply(Model):
    api_version: str
    status: _Status


class Credential(NamedTuple):
    token: str | None
    tls: ssl.SSLContext | None
    """With the plugin's certificate, if it gave one."""
    expires: datetime | None


class ExecPlugin:
    def __init__(self, settings: Json, folder: Path, cluster: Json, configuration: Any) -> None:
        """`folder` is that of the kubeconfig, where a relative command starts."""
        try:
            self._settings = _Settings.model_validate(settings)
        except ValidationError as error:
            raise CredentialsError(f"the kubeconfig's exec.{_problem(error)}; correct that field") from None
        command = self._settings.command
        self._command = str(folder.absolute() / command) if os.sep in command else command
        self._cluster = cluster
        self._configuration = configuration
        self._lock = asyncio.Lock()
        self._current: Credential | None = None

    async def credential(self, refused: Credential | None = None) -> Credential:
        """Runs the plugin if the last one has expired, or is the one that the API server has `refused`."""
        async with self._lock:
            last = self._current
            if last is None or last is refused or (last.expires and last.expires <= datetime.now(UTC)):
                self._current = None
                last = self._current = self._read(await self._run())
            return last

    async def _run(self) -> bytes:
        settings = self._settings
        interactive = settings.interactive_mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
        if settings.interactive_mode == "Always" and not interactive:
            raise self._error("needs a terminal, as exec.interactiveMode is Always; run this command in one")
        spec = {"interactive": interactive} | ({"cluster": self._described()} if settings.provide_cluster_info else {})
        request = {"apiVersion": settings.api_version, "kind": "ExecCredential", "spec": spec}
        variables = {each.name: each.value for each in settings.env or []}
        try:
            process = await asyncio.create_subprocess_exec(
                self._command,
                *settings.args or [],
                env=os.environ | variables | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
                stdin=None if interactive else asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=None if interactive else asyncio.subprocess.PIPE,
            )
        except (OSError, ValueError) as error:
            remedy = settings.install_hint or "install it, or correct exec.command"
            raise self._error(f"cannot be run ({error}); {remedy}") from error
        assert process.stdout
        try:
            output, last_words, code = await asyncio.gather(
                process.stdout.read(), _relay(process.stderr), process.wait()
            )
        finally:
            with suppress(ProcessLookupError):
                process.kill()
        if code:
            raise self._error(f"exited with {code}{last_words and ': '}{last_words}; log in as it asks, and try again")
        return output

    def _described(self) -> Json:
        described = {field: self._cluster[field] for field in _CLUSTER_FIELDS if self._cluster.get(field)}
        if authority := self._configuration.ssl_ca_cert:
            described["certificate-authority-data"] = base64.b64encode(Path(authority).read_bytes()).decode()
        extensions = {each.get("name"): each.get("extension") for each in self._cluster.get("extensions") or []}
        return described | {"config": extensions.get("client.authentication.k8s.io/exec")}

    def _read(self, output: bytes) -> Credential:
        try:
            reply = _Reply.model_validate_json(output)
        except ValidationError as error:
            raise self._error(f"printed no ExecCredential ({_problem(error)}); check exec.args") from None
        if reply.api_version != self._settings.api_version:
            raise self._error(f"answers in {reply.api_version}; set exec.apiVersion to that")
        status = reply.status
        if not status.token and not status.client_certificate_data:
            raise self._error("gave neither status.token nor status.clientCertificateData; check exec.args")
        if status.token and not status.token.isprintable():
            raise self._error("gave a status.token with a line break or the like in it; have it print the bare token")
        context = self._with_certificate(status) if status.client_certificate_data else None
        return Credential(status.token, context, status.expiration_timestamp)

    def _with_certificate(self, status: _Status) -> ssl.SSLContext:
        context = tls.context_for(self._configuration)
        with tempfile.TemporaryDirectory() as private:  # OpenSSL reads keys only from files.
            pair = Path(private, "pair.pem")
            pair.write_text(f"{status.client_certificate_data}\n{status.client_key_data or ''}")
            try:
                context.load_cert_chain(pair)
            except ssl.SSLError as error:
                raise self._error("must give status.clientCertificateData and clientKeyData as a PEM pair") from error
        return context

    def _error(self, problem: str) -> CredentialsError:
        return CredentialsError(f"the kubeconfig's exec plugin {self._settings.command} {problem}")


async def _relay(stream: asyncio.StreamReader | None) -> str:
    """Shows at once what the plugin says, which may be where to log in. Returns the last line."""
    said = b""
    while stream and (chunk := await stream.read(4096)):
        print(chunk.decode(errors="replace"), end="", file=sys.stderr, flush=True)
        said = (said + chunk)[-4096:]
    return said.decode(errors="replace").strip().rpartition("\n")[2]


def _problem(error: ValidationError) -> str:
    """Without the value, which may be a secret."""
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc'])) or 'its text'}: {first['msg']}"
