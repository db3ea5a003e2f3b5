"""Serves the page and its figures, to this machine's own browser only."""

import asyncio
import time
import webbrowser
from contextlib import AsyncExitStack
from importlib.resources import files
from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError
from pydantic_core import to_json
from yarl import URL

from gpuslice_cli.admin.session import CommandError
from gpuslice_cli.ui import views
from gpuslice_cli.ui.figures import Figures
from gpuslice_cli.ui.follower import Follower
from gpuslice_cli.ui.views import Address
from gpuslice_cli.usage import groups, history, options, prometheus, remarks, tables, work
from gpuslice_cli.usage.bill import Bill, Prices
from gpuslice_cli.usage.history import Span
from gpuslice_cli.usage.prometheus import Prometheus
from gpuslice_crds.base import Json
from gpuslice_kube.client import Client

_LOOPBACK = "127.0.0.1"
_OWN_HOSTS = (_LOOPBACK, "localhost", "::1")
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_BILL_KEPT_SECONDS = 300


class Settings(NamedTuple):
    port: int
    opens_browser: bool
    namespace: str | None
    prometheus: URL | None
    prices: Prices


async def run(client: Client, settings: Settings) -> None:
    follower = Follower(client, settings.namespace)
    async with AsyncExitStack() as stack:
        source = (
            await stack.enter_async_context(prometheus.connect(settings.prometheus)) if settings.prometheus else None
        )
        application = _Page(follower, source, settings.prices, client.server).application()
        runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, _LOOPBACK, settings.port).start()
        except OSError as error:
            raise CommandError(
                f"--port: cannot listen on {settings.port} ({error.strerror}); choose another"
            ) from error
        address = f"http://{_LOOPBACK}:{runner.addresses[0][1]}/"
        print(address, "That page is read-only, and shows what you may see. Ctrl-C stops it.", sep="\n", flush=True)
        if settings.opens_browser:
            asyncio.get_running_loop().run_in_executor(None, webbrowser.open, address)
        await follower.run()


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Another site can point a name of its own at 127.0.0.1, and would then read with the user's credentials."""
    host = request.headers.get("Host", "")
    name = host.rpartition(":")[0] if host.rpartition(":")[2].isdecimal() else host
    is_from_elsewhere = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    if name.strip("[]").lower() not in _OWN_HOSTS or (is_from_elsewhere and request.path.startswith("/api/")):
        raise web.HTTPForbidden(text=f"Host: this page answers only as {_LOOPBACK} or localhost, and only to itself\n")
    try:
        response = await handler(request)
    except ValidationError as error:
        first = error.errors()[0]
        response = _json({"error": f"{first['loc'][0]} in the address: {first['msg']}"}, 400)
    except (ValueError, CommandError) as error:
        response = _json({"error": str(error)}, 400 if isinstance(error, ValueError) else 502)
    response.headers.update(_HEADERS)
    return response


class _Page:
    def __init__(self, follower: Follower, source: Prometheus | None, prices: Prices, cluster: str) -> None:
        self._follower = follower
        self._source = source
        self._prices = prices
        self._cluster = cluster
        self._files = {each.name: each.read_bytes() for each in files(__package__).joinpath("page").iterdir()}
        self._last_bill: tuple[object, float, Bill] | None = None

    def application(self) -> web.Application:
        application = web.Application(middlewares=[_guard])
        application.add_routes(
            [
                web.get("/api/view", self._view),
                web.get("/api/trend", self._trend),
                web.get("/api/bill", self._bill),
                web.get("/api/{report:usage|bill}.csv", self._csv),
                web.get("/{name:[^/]*}", self._file),
            ]
        )
        return application

    async def _file(self, request: web.Request) -> web.Response:
        name = request.match_info["name"] or "index.html"
        if name not in self._files:
            raise web.HTTPNotFound
        return web.Response(body=self._files[name], content_type=_TYPES[name.rpartition(".")[2]], charset="utf-8")

    async def _view(self, request: web.Request) -> web.Response:
        """With `after`, it answers once there is something newer than that version."""
        address, follower = Address.model_validate(dict(request.query)), self._follower
        await follower.after(int(request.query.get("after", 0)))
        figures, began = follower.figures(), time.process_time()
        reply: Json = {
            "version": follower.version,
            "cluster": self._cluster,
            "hasHistory": bool(self._source),
            "trouble": follower.trouble and views.as_text(follower.trouble),
        }
        if figures:
            reply |= views.shown(figures, address)
            figures.seconds_spent += time.process_time() - began
        return _json(reply)

    async def _trend(self, request: web.Request) -> web.Response:
        address = Address.model_validate(dict(request.query))
        period, namespace = _period(address, "1d"), self._figures().picture.namespace or address.namespace
        return _json({"points": await history.trend(self._prometheus(), period, namespace)})

    async def _bill(self, request: web.Request) -> web.Response:
        address = Address.model_validate(dict(request.query))
        bill = await self._bill_at(address)
        rows, paging = views.paged([each for each in bill.rows if address.finds_group(each)], address)
        return _json(views.as_text(bill.changed(rows=tuple(rows))) | paging | {"remarks": list(remarks.on_bill(bill))})

    async def _csv(self, request: web.Request) -> web.Response:
        address, name = Address.model_validate(dict(request.query)), request.match_info["report"]
        report = (
            await self._bill_at(address)
            if name == "bill"
            else self._figures().report(groups.parse(address.by), address.namespace)
        )
        text = tables.as_csv(report.changed(rows=tuple(each for each in report.rows if address.finds_group(each))))
        headers = {"Content-Disposition": f'attachment; filename="gpuslice-{name}.csv"'}
        return web.Response(text=text, content_type="text/csv", headers=headers)

    async def _bill_at(self, address: Address) -> Bill:
        """The last is kept, so that a search, the next page and the CSV have the same figures, and at once."""
        picture, by = self._figures().picture, groups.parse(address.by)
        key = picture, by, address.since, address.until, address.namespace
        if not self._last_bill or self._last_bill[0] != key or time.monotonic() > self._last_bill[1]:
            period = _period(address, "30d")
            bill = await work.bill_for(self._prometheus(), picture, by, period, self._prices, address.namespace)
            self._last_bill = key, time.monotonic() + _BILL_KEPT_SECONDS, bill
        return self._last_bill[2]

    def _figures(self) -> Figures:
        if (figures := self._follower.figures()) is None:
            raise CommandError("the cluster has not been read yet")
        return figures

    def _prometheus(self) -> Prometheus:
        if self._source is None:
            raise ValueError("the cluster keeps no history; start gpuslice ui with --prometheus URL")
        return self._source


def _period(address: Address, usual: str) -> Span:
    now = time.time()
    return options.period(options.moment(address.since or usual, now), options.moment(address.until or "0s", now), now)


def _json(body: Json, status: int = 200) -> web.Response:
    return web.Response(body=to_json(body), status=status, content_type="application/json")
