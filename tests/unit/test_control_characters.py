"""A tenant's escape codes and newlines are refused, and those in stored objects are shown as text."""

import asyncio
from types import SimpleNamespace

import pytest
import typer
import yaml
from rich.text import Text

from gpuslice_cli.admin import cards, findings, session, top, uninstall, why
from gpuslice_cli.admin.answers import Answer
from gpuslice_cli.output import explaining
from gpuslice_crds.allocation import AllocationSpec
from gpuslice_kube.client import ApiError
from gpuslice_kube.events import Event, Recorder, Subject
from gpuslice_operator.dialects.pod import read
from gpuslice_operator.dialects.request import BadRequest
from tests.support.manifests import allocation, pod
from tests.support.world import World
from tests.unit.test_simulate import simulate

FORGED = "T4\x1b[2J\nforged\x9b\u202e"
AS_TEXT = r"T4\x1b[2J\nforged\x9b\u202e"


@pytest.mark.parametrize("character", ["\x1b", "\n", "\r", "\t", "\x00", "\x7f", "\x9b"])
@pytest.mark.parametrize(
    ("key", "amounts"),
    [
        ("nvidia.com/use-gputype", {"gpu": 1}),
        ("nvidia.com/nouse-gpuuuid", {"gpu": 1}),
        ("volcano.sh/vgpu-use-gpuuuid", {"vgpu": 1}),
        ("hami.io/use-Ascend910B4-uuid", {"npu": 1}),
    ],
)
def test_a_name_with_a_control_character_is_refused(key, amounts, character):
    with pytest.raises(BadRequest, match=rf"annotations\[{key}\]: .* control character; remove it") as refusal:
        read(pod("p", annotations={key: f"A10,T{character}4"}, **amounts))
    assert str(refusal.value).isprintable()


def test_a_list_may_still_have_a_line_for_each_name():
    (ask,) = read(pod("p", annotations={"nvidia.com/use-gputype": "A10,\n\tT4\n"}, gpu=1)).request.asks
    assert ask.spec.models == ("A10", "T4")


def test_a_stored_allocation_that_has_some_still_opens():
    assert AllocationSpec.model_validate({"models": [FORGED], "nodeSelector": {FORGED: FORGED}}).models == (FORGED,)


def test_top_shows_them_as_text():
    tenant = cards.Tenant(
        namespace="n", allocation="a", pods=(FORGED,), container="c", memory_mib=1, compute=0, trouble=FORGED
    )
    amounts = {name: 1 for name, field in cards.Card.model_fields.items() if field.annotation is int}
    card = cards.Card(uuid="u", label="GPU 0", model=FORGED, trouble=FORGED, tenants=(tenant,), **amounts)
    overview = cards.Overview(
        nodes=(cards.Node(name="n", trouble=FORGED, cards=(card,)),),
        namespaces=(),
        pending=(cards.Waiter(namespace="n", name="a", message=FORGED),),
    )
    assert top.render(overview).plain.count(AS_TEXT) == 6


def test_no_command_prints_an_escape_code_even_if_it_renders_one(capsys):
    session.emit(findings.Findings(findings=()), "text", lambda: Text("first\x1b[2J\nsecond\x9b"))
    assert capsys.readouterr().out == "first?[2J\nsecond?\n"


def test_doctor_shows_them_as_text_and_json_has_them_as_they_are(capsys):
    found = [findings.warning("pods", FORGED, FORGED)]
    findings.show(found, "text")
    assert capsys.readouterr().out.count(AS_TEXT) == 2
    findings.show(found, "json")
    assert yaml.safe_load(capsys.readouterr().out)["findings"][0]["message"] == FORGED


def test_uninstall_shows_them_as_text():
    outcome = uninstall.Outcome(dry_run=True, nodes=(), removed=(), left=(FORGED,))
    assert AS_TEXT in uninstall._render(outcome).plain


def test_a_what_if_shows_them_as_text(tmp_path):
    (tmp_path / "f.yaml").write_text("nodes: [{name: n1, devices: [{model: A10, memoryMiB: 15360}]}]")
    (tmp_path / "m.yaml").write_text(yaml.safe_dump(allocation("a", models=[FORGED], modelMatch="Exact")))
    assert AS_TEXT in simulate("--fleet", tmp_path / "f.yaml", "-f", tmp_path / "m.yaml", "--policy=binpack").stdout


def test_an_error_keeps_its_lines_but_no_escape_code(capsys):
    with pytest.raises(typer.Exit), explaining(ValueError):
        raise ValueError("first\x1b[2J\nsecond")
    assert capsys.readouterr().err == "error: first\\x1b[2J\nsecond\n"


def test_the_api_servers_refusal_is_one_line(tmp_path, capsys):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": "http://127.0.0.1:1"}}],
        "users": [{"name": "u", "user": {"token": "t"}}],
    }
    (tmp_path / "config").write_text(yaml.safe_dump(config))

    async def refused(client):
        raise ApiError(422, FORGED)

    with pytest.raises(typer.Exit):
        session.run(tmp_path / "config", None, refused)
    assert AS_TEXT in capsys.readouterr().err


def test_an_event_has_them_as_text():
    async def posted():
        recorder, bodies = Recorder("test"), asyncio.Queue()
        recorder.record(Event(Subject("v1", "Pod", "n", "p", "u"), "NoRoom", FORGED))
        posting = asyncio.create_task(recorder.run(SimpleNamespace(create=lambda _, body: bodies.put(body))))
        body = await bodies.get()
        posting.cancel()
        return body

    assert asyncio.run(posted())["message"] == AS_TEXT


def test_why_shows_them_as_text():
    answer = Answer(kind="Pod", namespace="n", name="p", waiting=True, summary=FORGED, asked=(FORGED,))
    assert why.render(answer).plain.count(AS_TEXT) == 2


def test_the_reason_of_an_old_allocation_has_them_as_text():
    world = World(n1=[8000])
    world.create(allocation("old", models=[FORGED], modelMatch="Exact"))
    world.run_until_quiet()
    assert AS_TEXT in world.allocations["old"]["status"]["conditions"][0]["message"]
