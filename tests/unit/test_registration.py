from datetime import UTC, datetime, timedelta

from typer.testing import CliRunner

from gpuslice_cli.main import app
from gpuslice_operator.service import certificates
from gpuslice_operator.service.leadership import term_of
from gpuslice_operator.service.registration import completed

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def test_a_successor_is_served_only_once_every_webhook_trusts_it():
    (old,) = certificates.renewed([], "host", NOW)
    assert certificates.renewed([old], "host", NOW + timedelta(days=244)) == [old]

    new, kept = pairs = certificates.renewed([old], "host", NOW + timedelta(days=246))

    assert kept == old
    assert certificates.to_serve(pairs, [certificates.bundle(pairs), certificates.bundle([old])]) == old
    assert certificates.to_serve(pairs, [certificates.bundle(pairs)]) == new


def test_a_certificate_that_is_expired_mismatched_or_for_another_name_is_replaced():
    one, other = certificates.issue("host", NOW), certificates.issue("elsewhere", NOW)

    assert certificates.from_secret(certificates.to_secret([one, other]), NOW) == [one, other]
    assert certificates.from_secret(certificates.to_secret([one]), NOW + timedelta(days=366)) == []
    assert certificates.from_secret(certificates.to_secret([one._replace(key=other.key)]), NOW) == []
    assert certificates.renewed([other], "host", NOW)[0].covers("host")


def test_completing_a_webhook_keeps_what_others_set_and_settles():
    theirs = {"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "c", "operator": "Exists"}]}
    webhook = {"name": "unlabelled-pods", "namespaceSelector": theirs, "clientConfig": {"caBundle": "theirs"}}

    once = completed(webhook, None)

    assert once["clientConfig"] == {"caBundle": "theirs"}
    assert once["namespaceSelector"]["matchLabels"] == {"a": "b"}
    keys = [each["key"] for each in once["namespaceSelector"]["matchExpressions"]]
    assert keys == ["c", "gpuslice.dev/managed", "hami.io/webhook"]
    assert completed(once, None) == once


def test_a_lease_names_a_host_and_the_end_of_its_term():
    spec = {"holderIdentity": "pod-1_6f2c", "renewTime": "2030-01-01T00:00:00.000000Z", "leaseDurationSeconds": 15}

    assert term_of({"spec": spec}) == ("pod-1", NOW.timestamp() + 15)
    assert term_of({"spec": {}}) == ("", 0)


def test_a_certificate_without_its_key_is_refused(tmp_path):
    (tmp_path / "tls.crt").write_bytes(certificates.issue("host", NOW).certificate)

    result = CliRunner().invoke(app, ["operator", f"--tls-cert={tmp_path}/tls.crt"])

    assert (result.exit_code, "give both" in result.stderr) == (2, True)
