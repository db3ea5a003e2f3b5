"""What `doctor` finds."""

from collections.abc import Iterable, Sequence
from typing import Literal

from rich.text import Text

from gpuslice_cli.admin import session
from gpuslice_cli.admin.commands import Format
from gpuslice_crds.base import Model

_STYLES = {"ok": "green", "warning": "yellow", "fault": "bold red"}


class Finding(Model):
    level: Literal["ok", "warning", "fault"]
    check: str
    message: str
    remedy: str | None = None


class Findings(Model):
    findings: tuple[Finding, ...]


def fault(check: str, message: str, remedy: str) -> Finding:
    return Finding(level="fault", check=check, message=message, remedy=remedy)


def warning(check: str, message: str, remedy: str) -> Finding:
    return Finding(level="warning", check=check, message=message, remedy=remedy)


def or_ok(check: str, found: Iterable[Finding], message: str) -> list[Finding]:
    return list(found) or [Finding(level="ok", check=check, message=message)]


def show(found: Sequence[Finding], output: Format) -> None:
    session.emit(Findings(findings=tuple(found)), output, lambda: Text("\n").join(map(_render, found)))


def _render(finding: Finding) -> Text:
    finding = session.for_terminal(finding)
    remedy = f"\n{'':21}remedy: {finding.remedy}" if finding.remedy else ""
    level = Text(f"{finding.level:8}", _STYLES[finding.level])
    return Text.assemble(level, f"{finding.check:13}{finding.message}{remedy}")
