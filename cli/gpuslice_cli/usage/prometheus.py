"""Asks a Prometheus, or anything that speaks its query API."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp
from yarl import URL

from gpuslice_cli.admin.session import CommandError
from gpuslice_crds.base import Json

_TIMEOUT = aiohttp.ClientTimeout(total=150, sock_connect=10)
"""Prometheus itself gives up on a query after two minutes."""
_HINT = "give the address of Prometheus itself, such as http://localhost:9090"


class PrometheusError(CommandError):
    def __init__(self, problem: str) -> None:
        super().__init__(f"--prometheus: {problem}")


class Series(NamedTuple):
    labels: Mapping[str, str]
    points: list[tuple[float, float]]
    """Times and values."""


class Prometheus:
    def __init__(self, url: URL, session: aiohttp.ClientSession) -> None:
        self._url = url
        self._session = session
        self.warnings: set[str] = set()
        """Such as of a store that did not answer, which leaves a result incomplete."""

    async def at(self, expression: str, time: float) -> list[tuple[Mapping[str, str], float]]:
        found = await self._ask("query", {"query": expression, "time": f"{time:.3f}"})
        return [(each["metric"], float(each["value"][1])) for each in found]

    async def over(self, expression: str, start: float, end: float, step: float) -> list[Series]:
        times = {"start": f"{start:.3f}", "end": f"{end:.3f}", "step": f"{step:.3f}"}
        found = await self._ask("query_range", {"query": expression, **times})
        return [Series(each["metric"], [(at, float(value)) for at, value in each["values"]]) for each in found]

    async def _ask(self, call: str, form: Mapping[str, str]) -> list[Json]:
        shown = self._url.with_user(None)
        try:
            async with self._session.get(self._url / "api/v1" / call, params=form) as response:
                content = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise PrometheusError(f"{shown} does not answer ({cause}); is it up, and is that its address?") from error
        try:
            reply = json.loads(content)
            if reply["status"] != "success":
                raise PrometheusError(f"{shown} refused a query: {reply['error']}; try one namespace, with -n")
            self.warnings.update(reply.get("warnings") or ())
            return list(reply["data"]["result"])
        except (ValueError, KeyError, TypeError) as error:
            hint = "put USER:PASSWORD@ into the URL, or use a port-forward" if response.status in (401, 403) else _HINT
            raise PrometheusError(f"{shown} answered HTTP {response.status} with no query result; {hint}") from error


def address(text: str) -> URL:
    """As people copy it: with no scheme, or from the browser's address bar."""
    text = text.strip()
    try:
        url = URL(text if "://" in text else f"http://{text}")
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError(f"that is no HTTP address; {_HINT}")
    path = url.path.rstrip("/")
    for page in ("/graph", "/query", "/api/v1"):
        path = path.removesuffix(page)
    return url.with_path(path)


@asynccontextmanager
async def connect(url: URL) -> AsyncIterator[Prometheus]:
    async with aiohttp.ClientSession(timeout=_TIMEOUT, trust_env=True) as session:
        yield Prometheus(url, session)


def matching(**labels: str) -> str:
    """A selector. A JSON string is also one of PromQL's, so no value can end it. Empty values match all."""
    return (
        "{"
        + ",".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in labels.items() if value)
        + "}"
    )
