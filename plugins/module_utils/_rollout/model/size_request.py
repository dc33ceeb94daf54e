"""Sizes that an operator requested during an unfinished change. They are in a group tag, which needs no Kubernetes.

The group's sizes alone cannot carry the request: it looks like an autoscaler's write, or equals the surged sizes.
"""

import re
from dataclasses import dataclass

from ..._aws.model import Group, Sizes

SIZE_REQUEST_TAG = "nodeops.aws/requested-sizes"
_TAG_PATTERN = re.compile(r"minimum=([0-9]{1,9}) maximum=([0-9]{1,9}) desired=([0-9]{1,9}) time=([0-9]{1,15})")


@dataclass(frozen=True)
class SizeRequest:
    lower_bounds: Sizes
    """The least that each size may be when the change ends. 0 for one that was not given."""
    timestamp_ms: int
    """Distinguishes a repeated request from one that the journal has already applied."""

    def exceeds_sizes(self, sizes: Sizes) -> bool:
        return any(bound > getattr(sizes, name) for name, bound in vars(self.lower_bounds).items())

    def format_tag_value(self) -> str:
        sizes = self.lower_bounds
        return f"minimum={sizes.minimum} maximum={sizes.maximum} desired={sizes.desired} time={self.timestamp_ms}"

    def describe_sizes(self) -> str:
        sizes = self.lower_bounds
        options = {"min_size": sizes.minimum, "max_size": sizes.maximum, "desired_capacity": sizes.desired}
        return ", ".join(f"{name}={value}" for name, value in options.items() if value)


def read_size_request(group: Group) -> SizeRequest | None:
    if not (match := _TAG_PATTERN.fullmatch(group.tags.get(SIZE_REQUEST_TAG, ""))):
        return None
    minimum, maximum, desired, timestamp_ms = map(int, match.groups())
    return SizeRequest(Sizes(minimum, maximum, desired), timestamp_ms)
