"""The CI formats on what validate's own tests cannot show: skipped cases, times and titles."""

from xml.etree import ElementTree

from onnxforge.cli.ci_reports import Annotation, CaseResult, as_github, as_junit


def test_junit_counts_each_status_and_adds_up_the_times():
    cases = [
        CaseResult("a", "passed", seconds=0.25),
        CaseResult("b", "failed", "y differs", ["at 0", "at\n1"], seconds=1.5),
        CaseResult("c", "error", "no such file"),
        CaseResult("d", "skipped", "no kernel", output=["log"]),
    ]
    (suite,) = ElementTree.fromstring(as_junit(cases, "test"))
    assert suite.attrib == {
        "name": "onnxforge test",
        "tests": "4",
        "failures": "1",
        "errors": "1",
        "skipped": "1",
        "time": "1.750",
    }
    assert [case.get("time") for case in suite] == ["0.250", "1.500", None, None]
    assert [[(part.tag, part.get("message"), part.text) for part in case] for case in suite] == [
        [],
        [("failure", "y differs", "at 0\nat\\n1")],
        [("error", "no such file", None)],
        [("skipped", "no kernel", None), ("system-out", None, "log")],
    ]


def test_a_title_cannot_end_its_annotation_or_add_a_property():
    case = CaseResult("a", "failed", annotations=[Annotation("error", "x,line=1::y", "1%\n2")])
    assert as_github([case], "done").splitlines() == [
        "::error file=a,title=x%2Cline=1%3A%3Ay::1%25%0A2",
        "done",
    ]
