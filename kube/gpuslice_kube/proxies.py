"""Which proxy leads to a cluster, by kubectl's rules. Python's own know no CIDR ranges in NO_PROXY."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from gpuslice_kube.errors import CredentialsError

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


class Proxy(NamedTuple):
    url: SplitResult
    source: str
    """The field or variable that names it."""

    @property
    def port(self) -> int:
        return _port(self.url)

    def __str__(self) -> str:
        return f"the proxy {self.url.scheme}://{self.url.netloc.rpartition('@')[2]} (from {self.source})"


def proxy_for(server: str, proxy_url: str | None, environment: Mapping[str, str]) -> Proxy | None:
    if proxy_url:
        return _parse(str(proxy_url), "proxy-url")
    variable = "HTTP_PROXY" if server.startswith("http://") else "HTTPS_PROXY"
    url, exempt = (environment.get(name) or environment.get(name.lower(), "") for name in (variable, "NO_PROXY"))
    entries = ["127.0.0.0/8", "::1", *exempt.lower().replace(",", " ").split()]
    if not url or urlsplit(server).hostname == "localhost" or any(_covers(each, urlsplit(server)) for each in entries):
        return None
    return _parse(url if "://" in url else f"http://{url}", variable)


def _parse(text: str, source: str) -> Proxy:
    with suppress(ValueError):
        url = urlsplit(text)
        if url.scheme in _PORTS and url.hostname and _port(url):
            return Proxy(url, source)
    # Not quoted, since it may hold a password.
    raise CredentialsError(f"{source} is no proxy's address; write http://HOST:PORT, or https:// or socks5://")


def _port(url: SplitResult) -> int:
    return url.port or _PORTS.get(url.scheme, 443)


def _covers(entry: str, server: SplitResult) -> bool:
    host = server.hostname or ""
    name, colon, port = entry.rpartition(":")
    if colon and (":" not in name or name.endswith("]")):
        if port != str(_port(server)):
            return False
        entry = name.strip("[]")
    if entry == "*":
        return True
    try:
        address = ip_address(host)
    except ValueError:
        domain = entry[1:] if entry.startswith("*.") else entry
        return host.endswith(domain) if domain.startswith(".") else f".{host}".endswith(f".{domain}")
    with suppress(ValueError):
        return address in ip_network(entry, strict=False)
    return False
