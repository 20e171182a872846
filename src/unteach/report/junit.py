"""A report as JUnit XML. Only `forgotten` passes, so that a check cannot go green for want of evidence."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from unteach.core.atomic import write_text
from unteach.report.result import Report

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_OF_VERDICTS = {"leaks": "failure", "damaged": "failure", "inconclusive": "error"}
_OF_CELLS = {"leak": "failure", "doubt": "skipped", "no evidence": "skipped"}


def write_junit(report: Report, path: Path) -> None:
    files = (part.report.with_suffix(".json") for part in report.parts)
    root = Element("testsuites", name="unteach")
    for each in [Report.model_validate_json(file.read_bytes()) for file in files] or [report]:
        suite = SubElement(root, "testsuite", name=_text(each.about), timestamp=each.created[:19])
        for group, name, result, message in _cases(each):
            case = SubElement(suite, "testcase", classname=f"unteach.{group}", name=name)
            if result:
                SubElement(case, result, message=_text(message)).text = _text(f"{message}\nReport: {each.report}")
    for element in (root, *root):
        counted = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
        element.attrib |= {name: str(len(list(element.iter(tag)))) for name, tag in counted.items()}
    indent(root)
    write_text(path, f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n')


def _cases(report: Report) -> Iterator[tuple[str, str, str | None, str]]:
    yield (
        "verdict",
        "forgotten",
        _OF_VERDICTS.get(report.verdict or ""),
        f"{report.verdict}: {' '.join(report.reasons)}",
    )
    for channel in (channel for channel in report.channels if channel.channel != "weights"):
        fails = channel.findings and report.verdict == "leaks"
        message = f"{channel.findings} findings." if fails else " ".join(channel.limits)
        yield channel.channel, "scan", "failure" if fails else "skipped" if channel.limits else None, message
    for cell in report.after.cells if report.after else ():
        yield cell.channel, cell.attack, _OF_CELLS.get(cell.standing), f"{cell.standing}: {cell.leaked}"
    for attack, rate in report.after.attacks.items() if report.after else ():
        yield "weights", attack, "failure" if rate.hits else None, str(rate)


def _text(text: str) -> str:
    return _NOT_XML.sub(" ", text)
