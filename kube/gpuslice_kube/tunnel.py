"""Connections through a proxy. aiohttp alone speaks no SOCKS."""

import ssl
from typing import Any
from urllib.parse import unquote

import aiohttp
import aiohttp_socks

from gpuslice_kube.proxies import Proxy

_FAILURES = (aiohttp_socks.ProxyError, aiohttp_socks.ProxyConnectionError, aiohttp_socks.ProxyTimeoutError)


class Tunnel(aiohttp_socks.ProxyConnector):
    def __init__(self, proxy: Proxy, tls: ssl.SSLContext, cluster_authority: str | None) -> None:
        url, proxy_tls = proxy.url, None
        if url.scheme == "https":
            proxy_tls = ssl.create_default_context()
            if cluster_authority:
                proxy_tls.load_verify_locations(cluster_authority)
        super().__init__(
            url.hostname or "",
            proxy.port,
            aiohttp_socks.ProxyType.HTTP if url.scheme.startswith("http") else aiohttp_socks.ProxyType.SOCKS5,
            unquote(url.username or ""),
            unquote(url.password or ""),
            rdns=True,
            proxy_ssl=proxy_tls,
            ssl=tls,
        )
        self._proxy = proxy

    async def connect(self, *arguments: Any, **options: Any) -> aiohttp.connector.Connection:
        try:
            return await super().connect(*arguments, **options)
        except (*_FAILURES, OSError, EOFError) as error:
            raise aiohttp.ClientConnectionError(f"through {self._proxy}: {error}") from error
