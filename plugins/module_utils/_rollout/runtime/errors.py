"""The errors by which a `ClusterClient` tells the loop how to continue."""

from ..._common.errors import NodeopsError, UnavailableError


class WriteRejectedError(NodeopsError):
    """A write was rejected, possibly because the snapshot was stale. Nothing was written."""


class WriteNotSentError(UnavailableError):
    """A write never reached its service."""


class JournalConflictError(NodeopsError):
    """The stored journal is not the one that this run last saved."""
