"""JUnit XML of a check or a replay: one test case for each condition."""

import itertools
import re
import shlex
from xml.etree import ElementTree

from neurofault.base.result import Json

_ILLEGAL = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")  # in XML 1.0, even when escaped


def render(result: Json) -> str:
    # CI systems take a file without test cases for an error.
    conditions = result["conditions"] or [{"name": "completed", "passed": True, "message": "No conditions were set."}]
    failing = [f"Class {c['class']}: {c['failing']:,} of {c['inputs']:,} fail." for c in still_failing(result)[:100]]
    findings = [
        "Finding: {summary} {evidence} {advice} Run: {command}".format(**one) for one in result.get("findings", ())
    ]
    details = "\n".join([*findings, *result["verdict"], *result["notes"], *failing])
    counts = {"tests": str(len(conditions)), "failures": str(sum(not one["passed"] for one in conditions))}
    counts |= {"errors": "0", "time": f"{result['seconds']:.3f}"}
    root, tested = ElementTree.Element("testsuites", counts), _tested(result["settings"])
    suite = ElementTree.SubElement(root, "testsuite", counts, name=f"neurofault {result['kind']}: {tested}")
    group = f"neurofault.{result['kind']}.{tested}"
    for one in conditions:
        case = ElementTree.SubElement(suite, "testcase", classname=group, name=one["name"])
        if not one["passed"]:
            ElementTree.SubElement(case, "failure", message=one["message"], type=one["name"]).text = details
        ElementTree.SubElement(case, "system-out").text = one["message"]
    ElementTree.SubElement(suite, "system-out").text = details
    ElementTree.indent(root)
    text = _ILLEGAL.sub("\ufffd", ElementTree.tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def _tested(settings: Json) -> str:
    """GitLab shows only one of the cases that share a suite, a class name and a name, so those say what was tested."""
    words = shlex.split(settings["flags"])
    weights = [value for flag, value in itertools.pairwise(words) if flag.startswith("--weights")]
    return " ".join([settings["model"], *weights, "on", settings["data"]])


def still_failing(result: Json) -> list[Json]:
    """A replay's classes that have failures, those with the most first."""
    return sorted((row for row in result.get("classes", ()) if row["failing"]), key=lambda row: -row["failing"])
