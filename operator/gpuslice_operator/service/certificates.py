"""The webhooks' self-signed certificates, and when they are replaced. No I/O.

The Secret holds the newest and the one before. The API server is told to trust both, and a replica serves the newest
that it is known to trust, so no call fails during a rotation.
"""

import base64
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LIFETIME = timedelta(days=365)
RENEW_WITH = timedelta(days=120)
"""How much life the newest has left when it gets a successor."""
_CLOCK_SKEW = timedelta(hours=1)
_SLOTS = ("tls", "previous")


class KeyPair(NamedTuple):
    certificate: bytes
    key: bytes

    @property
    def expires(self) -> datetime:
        return x509.load_pem_x509_certificate(self.certificate).not_valid_after_utc

    def covers(self, host: str) -> bool:
        extensions = x509.load_pem_x509_certificate(self.certificate).extensions
        return x509.SubjectAlternativeName([x509.DNSName(host)]) in [each.value for each in extensions]


def issue(host: str, now: datetime) -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    # A name of its own, as some TLS libraries try only the first trusted certificate of a name.
    serial = x509.random_serial_number()
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"gpuslice-webhook-{serial % 2**32:08x}")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial, now - _CLOCK_SKEW, now + LIFETIME)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return KeyPair(
        certificate.public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )


def from_secret(data: Mapping[str, str], now: datetime) -> list[KeyPair]:
    """The usable pairs, newest first."""
    pairs = (KeyPair(*(base64.b64decode(data.get(f"{slot}.{part}", "")) for part in ("crt", "key"))) for slot in _SLOTS)
    return [pair for pair in pairs if _is_usable(pair, now)]


def to_secret(pairs: Sequence[KeyPair]) -> dict[str, str]:
    return {
        f"{slot}.{part}": base64.b64encode(content).decode()
        for slot, pair in zip(_SLOTS, pairs, strict=False)
        for part, content in zip(("crt", "key"), pair, strict=True)
    }


def renewed(pairs: Sequence[KeyPair], host: str, now: datetime) -> list[KeyPair]:
    if pairs and pairs[0].covers(host) and pairs[0].expires - now > RENEW_WITH:
        return list(pairs)
    return [issue(host, now), *pairs[:1]]


def bundle(pairs: Sequence[KeyPair]) -> str:
    return base64.b64encode(b"".join(pair.certificate for pair in pairs)).decode()


def to_serve(pairs: Sequence[KeyPair], bundles: Collection[str]) -> KeyPair:
    """`bundles` are those that the webhooks have now."""
    trusted = (pair for pair in pairs if all(pair.certificate in base64.b64decode(each) for each in bundles))
    return next(trusted, pairs[0])


def _is_usable(pair: KeyPair, now: datetime) -> bool:
    try:
        certificate = x509.load_pem_x509_certificate(pair.certificate)
        belong_together = certificate.public_key() == serialization.load_pem_private_key(pair.key, None).public_key()
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return False
    return belong_together and certificate.not_valid_before_utc <= now < certificate.not_valid_after_utc
