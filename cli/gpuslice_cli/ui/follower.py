"""Follows the cluster for the page, through outages and changes of the user's rights."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Literal

from gpuslice_cli.admin import reading, session
from gpuslice_cli.admin.picture import EVERYTHING, Picture, Scope
from gpuslice_cli.ui.figures import Figures
from gpuslice_crds.base import Model
from gpuslice_kube import kinds
from gpuslice_kube.client import ApiError, Client

_PROBE_SECONDS = 3
_PROBES_BETWEEN_FULL_ONES = 10
_PATIENCE_SECONDS = 10
_SHORTEST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 20
"""Ages change with no news."""
_REST_PER_WORK = 4


class Trouble(Model):
    cause: Literal["Unreachable", "Forbidden", "Other"]
    message: str


class Follower:
    def __init__(self, client: Client, namespace: str | None) -> None:
        self.version = 0
        self.trouble: Trouble | None = None
        self._client = client
        self._namespace = namespace
        self._picture: Picture | None = None
        self._figures: Figures | None = None
        self._is_settled = False
        self._news = asyncio.Event()
        self._renewed = asyncio.Event()

    def figures(self) -> Figures | None:
        """Good until the next await."""
        if self._picture and not self._is_settled:
            self._picture.settle()
            self._is_settled = True
        return self._figures

    async def after(self, version: int) -> None:
        while self.version == version:
            await self._renewed.wait()

    async def run(self) -> None:
        await asyncio.gather(self._follow(), self._renew())

    async def _renew(self) -> None:
        """However busy the cluster, working out figures takes only a part of the time."""
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), _LONGEST_PAUSE_SECONDS)
            self._news.clear()
            figures = self._figures = Figures(self._picture, time.time()) if self._picture else None
            self.version += 1
            self._renewed.set()
            self._renewed = asyncio.Event()
            if figures and figures.picture.is_whole:
                await asyncio.sleep(_SHORTEST_PAUSE_SECONDS)  # In which the pages ask for them.
                await asyncio.sleep(_REST_PER_WORK * figures.seconds_spent)

    async def _follow(self) -> None:
        while True:
            try:
                await self._follow_within(await self._scope())
            except ApiError as error:
                self._fail(error)
                await asyncio.sleep(_PROBE_SECONDS)

    async def _follow_within(self, scope: Scope) -> None:
        """A watch hides an outage by trying again, and outlives the right to it. So both are asked about."""
        watching = asyncio.ensure_future(reading.watch(self._client, scope, self._take, cards_first=True))
        try:
            while True:
                for _ in range(_PROBES_BETWEEN_FULL_ONES):
                    if (await asyncio.wait([watching], timeout=_PROBE_SECONDS))[0]:
                        return watching.result()
                    if await self._is_refused(scope):
                        return None
                if await self._scope() != scope:
                    return None
        finally:
            watching.cancel()

    async def _scope(self) -> Scope:
        async with _patiently():
            return await reading.scope_of(self._client, self._namespace, EVERYTHING)

    async def _is_refused(self, scope: Scope) -> bool:
        async with _patiently():
            return bool(await reading.refusal(self._client, kinds.ALLOCATIONS, scope[kinds.ALLOCATIONS]))

    def _take(self, picture: Picture) -> None:
        self._picture, self._is_settled, self.trouble = picture, False, None
        self._news.set()

    def _fail(self, error: ApiError) -> None:
        """The last figures stay on show through an outage, but not once the right to them is gone."""
        message = f"{error}{session.remedy(error)}"
        if error.status in (HTTPStatus.FORBIDDEN, HTTPStatus.UNAUTHORIZED):
            self._picture, trouble = None, Trouble(cause="Forbidden", message=message)
        else:
            trouble = Trouble(cause="Unreachable" if error.outcome_unknown else "Other", message=message)
        if trouble != self.trouble:
            self.trouble = trouble
            self._news.set()


@asynccontextmanager
async def _patiently() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            yield
    except TimeoutError:
        raise ApiError(None, f"the API server has not answered for {_PATIENCE_SECONDS} s") from None
