"""Writes a preview as Markdown. Every name and value is inside a code block, where no markup or mention applies."""

import os
import re
from collections.abc import Mapping, Sequence

from ..._common.errors import PreconditionError
from ..._common.files import write_atomically
from ..._common.redaction import redact_urls
from ..._common.text import escape_control_characters, escape_lines


def render_plan(cluster: str, summary: str, sections: Mapping[str, Sequence[str]]) -> str:
    """`summary` and the keys of `sections` are Markdown. The other arguments are text."""
    name = escape_control_characters(cluster)
    delimiter = _build_delimiter(name, 1)
    blocks = [f"## Plan for {delimiter} {name} {delimiter}", summary]
    for title, items in sections.items():
        if text := escape_lines(redact_urls("\n".join(items))).strip("\n"):
            fence = _build_delimiter(text, 3)
            blocks += [f"### {title}", f"{fence}text\n{text}\n{fence}"]
    return "\n\n".join(blocks) + "\n"


def write_plan_file(path: str, markdown: str) -> None:
    real_path = os.path.realpath(path)
    if os.path.exists(real_path) and not os.path.isfile(real_path):
        raise PreconditionError(f"plan_file is {path}, which is not a regular file. Give another path.")
    try:
        with write_atomically(real_path, 0o644) as file:
            file.write(markdown.encode())
    except OSError as error:
        raise PreconditionError(
            f"Cannot write plan_file {path}: {error.strerror}. Give a file in a writable directory."
        ) from error


def _build_delimiter(text: str, min_length: int) -> str:
    """Return more backticks than `text` has in a row."""
    return "`" * max(min_length, 1 + max(map(len, re.findall("`+", text)), default=0))
