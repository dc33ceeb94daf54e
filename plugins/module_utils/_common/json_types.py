"""The type of a parsed JSON or YAML object."""

from typing import Any

Json = dict[str, Any]
