"""Requests as plain JSON.

The `kubernetes` package supplies the credentials. Its typed API is left alone: it costs some 30 MiB and a
second of start-up, and reports a successful Binding as a failure.
"""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus
from pathlib import Path

import aiohttp
from pydantic_core import from_json, to_json

from gpuslice_crds.base import Json
from gpuslice_kube import tls
from gpuslice_kube.exec_plugin import Credential
from gpuslice_kube.kinds import Kind
from gpuslice_kube.login import CredentialsError, Login, log_in

__all__ = ["ApiError", "Client", "CredentialsError", "connect"]

_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=10)
# The server is asked to end each watch after a minute, so a longer silence is a dead connection.
_WATCH_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=90)
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_PAGE_SIZE = 500


class ApiError(Exception):
    """A request that failed. The status is None when no answer came."""

    def __init__(
        self, status: int | None, message: str, *, retry_after: float = 0, causes: Collection[str] = ()
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after
        """The seconds that the server asked us to wait."""
        self.causes = causes

    @property
    def history_lost(self) -> bool:
        """Whether the version that was asked for is too old for the server, or ahead of it."""
        return self.status == HTTPStatus.GONE or "ResourceVersionTooLarge" in self.causes

    @property
    def outcome_unknown(self) -> bool:
        """Whether a write may have taken effect all the same."""
        return self.status is None or self.status >= HTTPStatus.INTERNAL_SERVER_ERROR

    @property
    def stale(self) -> bool:
        """Whether the object is not, or no longer, as the caller believed."""
        return self.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


class Client:
    def __init__(self, login: Login, session: aiohttp.ClientSession) -> None:
        self.namespace = login.namespace
        self.server: str = login.configuration.host
        self._configuration = login.configuration
        self._plugin = login.plugin
        self._session = session

    async def get(self, path: str) -> Json | None:
        try:
            return await self._call("GET", path)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def is_ok(self, path: str) -> bool:
        """For endpoints such as /readyz, which answer in plain text."""
        async with self._request("GET", path, None, {}, {}, _REQUEST_TIMEOUT) as response:
            return response.ok

    async def text(self, path: str) -> str:
        """For logs and metrics."""
        async with self._request("GET", path, None, {}, {}, _REQUEST_TIMEOUT) as response:
            return await response.text()

    async def items(self, kind: Kind, namespace: str = "", *, fields: str = "", labels: str = "") -> list[Json]:
        pages = self.pages(kind.path(namespace), fields=fields, labels=labels)
        return [item async for page in pages for item in page["items"]]

    async def try_listing(self, kind: Kind, namespace: str = "") -> None:
        """Raises what a listing would, and costs the server next to nothing. A selector would make it read all."""
        await self._call("GET", kind.path(namespace), None, {"limit": "1"}, {"Accept": _METADATA_ONLY})

    async def create(self, path: str, body: Json) -> Json:
        return await self._call("POST", path, body)

    async def replace(self, path: str, body: Json) -> Json:
        return await self._call("PUT", path, body)

    async def patch(self, path: str, body: Json) -> Json:
        return await self._call("PATCH", path, body, headers={"Content-Type": "application/merge-patch+json"})

    async def apply(self, path: str, body: Json, *, manager: str) -> Json:
        """Server-side apply: sets this manager's fields and leaves the others' alone."""
        headers = {"Content-Type": "application/apply-patch+yaml"}
        return await self._call("PATCH", path, body, {"fieldManager": manager, "force": "true"}, headers)

    async def delete(self, path: str, *, uid: str) -> Json:
        return await self._call("DELETE", path, {"preconditions": {"uid": uid}})

    async def pages(
        self, path: str, *, fields: str = "", labels: str = "", metadata_only: bool = False, cached: bool = False
    ) -> AsyncIterator[Json]:
        """One consistent listing, a page at a time. A cached one spares etcd, and may be a little old."""
        query = {"limit": str(_PAGE_SIZE), "fieldSelector": fields, "labelSelector": labels}
        query |= {"resourceVersion": "0"} if cached else {}
        headers = {"Accept": _METADATA_ONLY} if metadata_only else {}
        while True:
            page = await self._call("GET", path, None, query, headers)
            yield page | {"items": page.get("items") or []}
            if not (token := page["metadata"].get("continue")):
                return
            query = {name: value for name, value in query.items() if name != "resourceVersion"} | {"continue": token}

    async def watch(self, path: str, *, fields: str, since: str) -> AsyncIterator[Json]:
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "timeoutSeconds": "60",
            "fieldSelector": fields,
            "resourceVersion": since,
        }
        async with self._request("GET", path, None, query, {}, _WATCH_TIMEOUT) as response:
            async for line in response.content:
                event = _parse(line)
                if event["type"] == "ERROR":
                    raise _refusal(event["object"].get("code"), f"watch {path}", to_json(event["object"]).decode())
                yield event

    async def _call(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Json:
        async with self._request(method, path, body, query or {}, headers or {}, _REQUEST_TIMEOUT) as response:
            return _parse(await response.read())

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        path: str,
        body: Json | None,
        query: Mapping[str, str],
        headers: Mapping[str, str],
        timeout: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:

        async def send(given: Credential | None) -> aiohttp.ClientResponse:
            # Asked each time, because a pod's token is rotated.
            credentials = {each["key"]: each["value"] for each in (await self._configuration.auth_settings()).values()}
            if given and given.token:
                credentials["authorization"] = f"Bearer {given.token}"
            return await self._session.request(
                method,
                self._configuration.host + path,
                params=query,
                data=None if body is None else to_json(body),
                headers={"Content-Type": "application/json", **credentials, **headers},
                server_hostname=self._configuration.tls_server_name,
                ssl=given.tls if given and given.tls else True,
                timeout=timeout,
            )

        try:
            given = await self._plugin.credential() if self._plugin else None
            response = await send(given)
            if self._plugin and response.status == HTTPStatus.UNAUTHORIZED:  # So nothing was done, even by a write.
                response.release()
                response = await send(await self._plugin.credential(refused=given))
            async with response:
                if not response.ok:
                    reply, retry_after = await response.text(errors="replace"), response.headers.get("Retry-After", "")
                    raise _refusal(response.status, f"{method} {path}", reply, retry_after)
                yield response
        except CredentialsError as error:  # As an ApiError, so that a watch reports it and tries again.
            raise ApiError(HTTPStatus.UNAUTHORIZED, f"{method} {path}: {error}") from error
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(None, f"{method} {path}: {str(error) or type(error).__name__}") from error


def _parse(content: bytes) -> Json:
    try:
        parsed: Json = from_json(content, cache_strings="keys")
    except ValueError as error:
        raise ApiError(None, f"the API server's reply is cut short or no JSON: {error}") from error
    return parsed


def _refusal(code: int | None, request: str, reply: str, retry_after: str = "") -> ApiError:
    """The reply is a Status, unless something in front of the API server wrote it."""
    try:
        status = from_json(reply)
        message, details = status["message"], status.get("details") or {}
        causes = [cause.get("reason") for cause in details.get("causes") or []]
        retry_after = retry_after or str(details.get("retryAfterSeconds"))
    except (ValueError, KeyError, TypeError, AttributeError):
        message, causes = reply.strip(), []
    seconds = float(retry_after) if retry_after.isdecimal() else 0
    return ApiError(code, f"{request}: {message}", retry_after=seconds, causes=causes)


def _connector(login: Login) -> aiohttp.TCPConnector:
    context = tls.context_for(login.configuration)
    if login.proxy is None:
        return aiohttp.TCPConnector(ssl=context, limit=0)  # Or calls that hang would hold up all others.
    from gpuslice_kube.tunnel import Tunnel  # No pod needs it.

    return Tunnel(login.proxy, context, login.configuration.ssl_ca_cert)


@asynccontextmanager
async def connect(user_agent: str, kubeconfig: Path | None = None, context: str | None = None) -> AsyncIterator[Client]:
    login = await log_in(kubeconfig, context)
    async with aiohttp.ClientSession(
        connector=_connector(login),
        headers=[("User-Agent", user_agent), *login.impersonation],
        read_bufsize=2**21,  # A watch event is one line, as long as the largest object.
    ) as session:
        yield Client(login, session)
