from datetime import UTC, datetime
from html.parser import HTMLParser

import pytest
from ansible_collections.nodeops.aws.plugins.module_utils._rollout.runtime.timeline import RunSummary, render_timeline

STARTED_AT = datetime(2027, 3, 6, 2, tzinfo=UTC)


class TimelinePage(HTMLParser):
    def __init__(self, rows, title="A roll", outcome="succeeded", message=""):
        super().__init__()
        self.elements, self.text = [], []
        self.feed(render_timeline(title, rows, RunSummary(outcome, STARTED_AT, STARTED_AT, message)))

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text.append(data)

    @property
    def bars(self):
        return [(attrs["class"], attrs["style"]) for tag, attrs in self.elements if tag == "i" and "style" in attrs]


def build_row(**fields):
    return {"group": "nodes", "node": "node-1", "instance": "i-1", "zone": "us-east-1a", "reason": "image", **fields}


def test_bars_are_drawn_to_scale():
    timings = {"boot": [0, 50], "drain": [25, 90], "terminate": [90, 100]}
    page = TimelinePage([build_row(timings=timings, blocked=[{"what": "pdb web", "start": 60, "end": 80}])])
    assert page.bars == [
        ("boot", "left:0.00%;width:50.00%"),
        ("drain", "left:25.00%;width:65.00%"),
        ("terminate", "left:90.00%;width:10.00%"),
        ("blocked", "left:60.00%;width:20.00%"),
    ]
    assert "1 node in 1 min 40 s" in page.text


def test_waits_with_the_same_cause_are_summed():
    waits = [{"what": "pdb web", "start": start, "end": start + 3} for start in (1, 10)]
    assert "pdb web: 6 s" in TimelinePage([build_row(blocked=waits)]).text


def test_negligible_wait_has_no_note():
    assert "pdb web: 0 s" not in TimelinePage([build_row(blocked=[{"what": "pdb web", "start": 1, "end": 1.01}])]).text


def test_rows_are_sorted_by_start_time():
    page = TimelinePage(
        [build_row(node="late", timings={"drain": [9, 10]}), build_row(node="early", timings={"boot": [1, 20]})]
    )
    assert page.text.index("early") < page.text.index("late")


def test_unregistered_instance_is_labeled_with_its_id():
    assert "i-1" in TimelinePage([build_row(node=None, timings={})]).text


@pytest.mark.parametrize("seconds", [0, 0.2, 59, 4000, 500_000])
def test_axis_has_at_most_ten_ticks_for_any_duration(seconds):
    page = TimelinePage([build_row(timings={"drain": [0, seconds]})])
    assert 1 <= sum(tag == "span" for tag, _ in page.elements) <= 10


def test_failed_run_shows_its_error_and_the_node_that_was_not_terminated():
    rows = [build_row(timings={"drain": [0, 5]}), build_row(terminated=False, timings={"drain": [5, 9]})]
    text = "".join(TimelinePage(rows, outcome="failed", message="Timed out").text)
    assert "Failed. Started at 2027-03-06 02:00:00Z, ended at 2027-03-06 02:00:00Z.\nTimed out" in text
    assert "1 node in 9 s, and 1 not terminated" in text


def test_empty_timeline_reports_zero_nodes():
    assert "0 nodes in 0 s" in TimelinePage([]).text


def test_text_from_the_cluster_is_escaped():
    def render_page(text):
        fields = dict.fromkeys(("group", "node", "instance", "zone", "reason"), text)
        return TimelinePage(
            [build_row(**fields, blocked=[{"what": text, "start": 0, "end": 1}])], title=text, message=text
        )

    markup = '"><script src="x"></script></title><b>'
    assert [(tag, list(attrs)) for tag, attrs in render_page(markup).elements] == [
        (tag, list(attrs)) for tag, attrs in render_page("plain").elements
    ]
    assert markup in render_page(markup).text
