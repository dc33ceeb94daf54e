"""A roll as one self-contained HTML page, with a bar for each node."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from html import escape
from typing import Any

Span = tuple[str, str, float, float]  # kind, label, start, end

_LABELS = {"boot": "replacement boots", "drain": "drain", "terminate": "terminate", "blocked": "blocked"}
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
_MAX_TICKS = 10
_STYLE = """
:root { color-scheme: light dark; font: 14px/1.4 system-ui, sans-serif; --rule: #8884 }
body { margin: 1.5rem }
h1 { font-size: 1.25rem; margin: 0 }
table { width: 100%; border-collapse: collapse }
th, td { padding: .2rem 1rem .2rem 0; text-align: left; vertical-align: top; border-bottom: 1px solid var(--rule) }
tbody th { font-weight: normal; white-space: nowrap }
small { display: block; opacity: .75; overflow-wrap: anywhere }
.time { width: 62%; min-width: 20rem }
.track { position: relative; height: 22px }
.track > * { position: absolute }
tbody .track { background: linear-gradient(90deg, var(--rule) 1px, transparent 0) 0 / var(--tick) }
thead .track > * { font-weight: normal; padding-left: 3px; border-left: 1px solid var(--rule) }
.track i { min-width: 2px; top: 2px; height: 18px }
.track .drain { top: 6px; height: 10px }
.track .blocked { top: 9px; height: 4px }
p i { display: inline-block; width: .8em; height: .8em; margin: 0 .3em 0 1.2em }
.boot { background: #56b4e9 } .drain { background: #e69f00 } .terminate { background: #777 }
.blocked { background: #c01048 }
.outcome { border-left: 4px solid #c01048; padding: .3rem .8rem; white-space: pre-wrap; overflow-wrap: anywhere }
.outcome.succeeded { border-color: #009e73 }
"""


@dataclass(frozen=True)
class RunSummary:
    outcome: str
    started_at: datetime
    ended_at: datetime | None = None
    message: str = ""


def render_timeline(title: str, rows: Sequence[Mapping[str, Any]], summary: RunSummary) -> str:
    """`rows` are a roll's replaced, removed or unfinished nodes, with times in seconds since the run began."""
    total = max((end for row in rows for *_, end in _list_spans(row)), default=0)
    hours = 3600 * math.ceil(total / 3600 / _MAX_TICKS)
    tick = next((step for step in _TICK_SECONDS if total <= step * _MAX_TICKS), hours)
    width = tick * max(1, math.ceil(total / tick))
    axis = "".join(
        f'<span style="left:{offset / width:.2%}">{_format_duration(offset)}</span>' for offset in range(0, width, tick)
    )
    legend = "".join(f'<i class="{kind}"></i>{label}' for kind, label in _LABELS.items())
    sorted_rows = sorted(rows, key=lambda row: min((start for *_, start, _end in _list_spans(row)), default=0))
    body = "\n".join(_render_row(row, width) for row in sorted_rows)
    done_count = sum(not _is_unfinished(row) for row in rows)
    unfinished_note = f", and {len(rows) - done_count} not terminated" if done_count < len(rows) else ""
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{escape(title)}: {summary.outcome}</title>
<style>{_STYLE}</style>
<h1>{escape(title)}</h1>
{_render_summary(summary)}
<p>{done_count} {"node" if done_count == 1 else "nodes"} in {_format_duration(total)}{unfinished_note}{legend}</p>
<table style="--tick:{tick / width:.4%}">
<thead><tr><th>Node<th>Why<th class="time"><div class="track">{axis}</div></thead>
<tbody>
{body}
</tbody>
</table>
</html>
"""


def _render_summary(summary: RunSummary) -> str:
    times = f"Started at {summary.started_at:%Y-%m-%d %H:%M:%S}Z"
    if summary.ended_at:
        times += f", ended at {summary.ended_at:%Y-%m-%d %H:%M:%S}Z"
    text = escape("\n".join(filter(None, (f"{times}.", summary.message))))
    return f'<p class="outcome {summary.outcome}"><strong>{summary.outcome.capitalize()}.</strong> {text}</p>'


def _is_unfinished(row: Mapping[str, Any]) -> bool:
    return row.get("terminated") is False


def _list_spans(row: Mapping[str, Any]) -> list[Span]:
    timings = row.get("timings") or {}
    phases = [(kind, label, *timings[kind]) for kind, label in _LABELS.items() if timings.get(kind)]
    return phases + [("blocked", wait["what"], wait["start"], wait["end"]) for wait in row.get("blocked") or ()]


def _render_row(row: Mapping[str, Any], width: int) -> str:
    spans = _list_spans(row)
    bars = "".join(
        f'<i class="{kind}" style="left:{start / width:.2%};width:{(end - start) / width:.2%}" '
        f'title="{escape(label)}: {_format_duration(end - start)}"></i>'
        for kind, label, start, end in spans
    )
    waits: dict[str, float] = {}
    for kind, label, start, end in spans:
        if kind == "blocked":
            waits[label] = waits.get(label, 0) + end - start
    notes = "".join(
        f"<small>{escape(label)}: {_format_duration(seconds)}</small>"
        for label, seconds in waits.items()
        if round(seconds, 1)
    )
    location = ", ".join(filter(None, (row.get("group"), row.get("zone"), "not terminated" * _is_unfinished(row))))
    return (
        f'<tr><th title="{escape(row["instance"])}">{escape(row.get("node") or row["instance"])}'
        f"<small>{escape(location)}</small><td><small>{escape(row.get('reason') or '')}</small>"
        f'<td><div class="track">{bars}</div>{notes}'
    )


def _format_duration(seconds: float) -> str:
    minutes, remainder = divmod(round(seconds), 60)
    if not minutes:
        return f"{round(seconds, 1):g} s"
    return f"{minutes} min {remainder} s" if remainder else f"{minutes} min"
