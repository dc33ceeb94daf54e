"""The name of a launch template that belongs to one group."""

import re

MAX_TEMPLATE_NAME_LENGTH = 128


def build_template_name(asg_name: str, max_length: int = MAX_TEMPLATE_NAME_LENGTH) -> str:
    """EC2 allows fewer characters and lengths than Auto Scaling does."""
    return re.sub(r"[^\w().\-/]", "-", asg_name, flags=re.ASCII)[:max_length].ljust(3, "-")
