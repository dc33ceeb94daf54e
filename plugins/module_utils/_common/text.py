"""Formats text for display, and escapes untrusted text from the cluster."""

from __future__ import annotations

from collections.abc import Sequence


def escape_control_characters(line: str) -> str:
    """Escape each non-printable character, such as ESC, a line break or a bidirectional override."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)


def escape_lines(text: str) -> str:
    return "\n".join(map(escape_control_characters, text.split("\n")))


def format_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return a line for each row, with left-aligned cells."""
    widths = [max(len(row[index]) for row in rows) for index in range(len(rows[0]))]
    return ["  ".join(cell.ljust(widths[index]) for index, cell in enumerate(row)).rstrip() for row in rows]
