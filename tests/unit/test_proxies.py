import pytest

from gpuslice_kube.client import CredentialsError
from gpuslice_kube.proxies import proxy_for


@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        ("api.corp.example", "", False),
        ("api.corp.example", "*", True),
        ("api.corp.example", "other, CORP.example", True),
        ("api.corp.example", "*.corp.example", True),
        ("corp.example", ".corp.example", False),
        ("notcorp.example", "corp.example", False),
        ("corp.example", "corp.example:443", True),
        ("corp.example:6443", "corp.example:443", False),
        ("10.1.2.3:6443", "10.0.0.0/8", True),
        ("10.1.2.3:6443", "10.1.2.3:6443", True),
        ("10.1.2.3", "2.3,10.2.0.0/16,fd00::/8,,:", False),
        ("[fd00::1]", "fd00::/8", True),
        ("[fd00::1]:6443", "[fd00::1]:6443", True),
        ("localhost:6443", "", True),
        ("127.0.0.2", "", True),
        ("[::1]", "", True),
    ],
)
def test_no_proxy_is_read_as_by_kubectl(host, no_proxy, direct):
    environment = {"https_proxy": "proxy:3128", "NO_PROXY": no_proxy}

    assert (proxy_for(f"https://{host}", None, environment) is None) == direct


def test_proxy_url_outranks_the_environment():
    proxy = proxy_for("https://localhost", "socks5://near", {"HTTPS_PROXY": "http://far", "NO_PROXY": "*"})

    assert (proxy.url.hostname, proxy.port) == ("near", 1080)


@pytest.mark.parametrize("url", ["ftp://me:s3cret@proxy", "http://me:s3cret@proxy:port", "http://", "http://["])
def test_a_bad_proxy_is_named_by_its_source(url):
    with pytest.raises(CredentialsError, match=r"HTTPS_PROXY .* write http://HOST:PORT") as error:
        proxy_for("https://cluster", None, {"HTTPS_PROXY": url})

    assert "s3cret" not in str(error.value)
