"""The exception hierarchy. Each message names the object, the cause and the next step."""

from __future__ import annotations

import difflib
import importlib
import sys
from collections.abc import Iterable
from typing import Any


class NodeopsError(Exception):
    """An error to show to the operator. `result` is merged into the module's return values."""

    def __init__(self, message: str, **result: Any) -> None:
        super().__init__(message)
        self.result = result


class PreconditionError(NodeopsError):
    """All validation errors that prevent a change, collected before the first write."""

    def __init__(self, *errors: str, **result: Any) -> None:
        self.errors = tuple(dict.fromkeys(errors))
        bullet_list = "".join(f"\n- {error}" for error in self.errors)
        message = self.errors[0] if len(self.errors) == 1 else f"Refused, for {len(self.errors)} reasons:{bullet_list}"
        super().__init__(message, blockers=list(self.errors), **result)


class UnavailableError(NodeopsError):
    """A service returned no usable response. A retry may succeed, and a write may have been committed."""


class CancelledError(NodeopsError):
    """The playbook was stopped, so no further change may be made."""


def find_similar_names(name: str, known: Iterable[str]) -> list[str]:
    """Return the names in `known` of which `name` may be a misspelling, most similar first."""
    return difflib.get_close_matches(name, sorted(set(known)), n=3)


def format_suggestions(name: str, known: Iterable[str]) -> str:
    """Return a sentence with the items of `known` that resemble `name`, or else with the first ten."""
    names = sorted(set(known))
    similar_names = find_similar_names(name, names)
    if similar_names:
        return f"Did you mean {' or '.join(similar_names)}?"
    if not names:
        return "There are none."
    remainder = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return f"There are: {', '.join(names[:10])}{remainder}."


def require_library(module_name: str, distribution: str | None = None) -> None:
    """Call this before the first use of a lazy import, whose ImportError would have no installation advice."""
    try:
        importlib.import_module(module_name)
    except ImportError as error:
        raise build_missing_library_error(distribution or module_name) from error


def build_missing_library_error(name: str) -> NodeopsError:
    return NodeopsError(
        f"The Python library {name} is missing. Install it with: {sys.executable} -m pip install {name}"
    )
