"""A Kubernetes cluster and an AWS account on loopback. See docs/lab.md."""

from .aws.catalog import ARM_IMAGE, ARM_PARAMETER, IMAGE, IMAGE_NAME, NEWER_IMAGE, PARAMETER
from .calls import ApiError, Disconnect
from .clock import Timings
from .clusters.model import ZONES, Group
from .lab import Lab
from .processes import wait_until

__all__ = [
    "ARM_IMAGE",
    "ARM_PARAMETER",
    "IMAGE",
    "IMAGE_NAME",
    "NEWER_IMAGE",
    "PARAMETER",
    "ZONES",
    "ApiError",
    "Disconnect",
    "Group",
    "Lab",
    "Timings",
    "wait_until",
]
