"""Reads one context from a kubeconfig, or from the K8S_AUTH_* variables.

Several files are merged by kubectl's rule: the first file that sets `current-context` or defines a named entry wins.
The official Python client takes `current-context` from the last file, and could therefore select another cluster.
"""

import base64
import os
from dataclasses import dataclass, field
from pathlib import Path

lazy import yaml

from .._common.errors import UnavailableError, format_suggestions, require_library
from .._common.json_types import Json
from .._common.redaction import REDACTED, is_file_content

_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_FILE_VARIABLES = {
    "certificate-authority": "K8S_AUTH_SSL_CA_CERT",
    "client-certificate": "K8S_AUTH_CERT_FILE",
    "client-key": "K8S_AUTH_KEY_FILE",
}


@dataclass(frozen=True)
class KubeSettings:
    kubeconfig: str | None = None
    context: str | None = None


@dataclass(frozen=True)
class Context:
    """The cluster and user entries of a context. Files are inlined, so later edits to them have no effect."""

    name: str | None
    source: str
    cluster: Json = field(repr=False)
    user: Json = field(repr=False)
    directory: str | None = None
    """The working directory of the exec plugin."""


@dataclass(frozen=True)
class _Entry:
    """A cluster, context or user, and the file that defines it, against which its relative paths are resolved."""

    path: str
    values: Json = field(repr=False)


def read_context(settings: KubeSettings) -> Context:
    if (host := os.environ.get("K8S_AUTH_HOST")) and not settings.kubeconfig:
        return _read_environment(host)
    path = settings.kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    if path == REDACTED or is_file_content(path):
        parameter = "The kubeconfig option or K8S_AUTH_KUBECONFIG" if settings.kubeconfig else "KUBECONFIG"
        raise UnavailableError(
            f"{parameter} has file content instead of a path. Write it to a file, and give that path."
        )
    require_library("yaml", "PyYAML")
    # The YAML parser's messages quote the file, which contains credentials.
    try:
        return _read_files(path, settings.context)
    except OSError as error:
        cause = str(error.strerror)
    except yaml.YAMLError, ValueError:
        cause = "it is not valid YAML"
    except AttributeError, KeyError, TypeError:
        cause = "an entry of clusters, contexts or users is malformed"
    raise _create_error(path, cause)


def _read_environment(host: str) -> Context:
    """AWX's Kubernetes credential, which the official client does not read."""
    files = {
        f"{key}-data": base64.b64encode(_read_file(variable, path)).decode()
        for key, variable in _FILE_VARIABLES.items()
        if (path := os.environ.get(variable))
    }
    cluster = {
        "server": host if "://" in host else f"https://{host}",
        "insecure-skip-tls-verify": os.environ.get("K8S_AUTH_VERIFY_SSL", "").lower() in ("false", "no", "0"),
        "certificate-authority-data": files.pop("certificate-authority-data", None),
    }
    user = {"token": os.environ.get("K8S_AUTH_API_KEY"), **files}
    return Context(None, "K8S_AUTH_API_KEY and the other K8S_AUTH_* variables", cluster, user)


def _read_files(path: str, context_name: str | None) -> Context:
    documents = _load_documents(path)
    if not documents:
        raise _create_error(path, "the file does not exist")

    def find_entry(kind: str, name: str) -> _Entry:
        entries = _merge_entries(documents, kind)
        if name not in entries and kind != "user":  # A proxy such as `kubectl proxy` needs no user.
            raise UnavailableError(
                f"Cannot use kubeconfig {path}: it has no {kind} {name}. {format_suggestions(name, entries)}"
            )
        return entries.get(name, _Entry("", {}))

    if not any(documents.values()):
        raise _create_error(path, "it is empty")
    current_contexts = (document.get("current-context") for document in documents.values())
    if not (name := context_name or next(filter(None, current_contexts), None)):
        raise _create_error(path, "it has no current-context")
    context = find_entry("context", name).values
    cluster, user = find_entry("cluster", context["cluster"]), find_entry("user", context.get("user", ""))
    if not isinstance(cluster.values.get("server"), str):
        raise _create_error(path, f"cluster {context['cluster']} has no server")
    directory = os.path.abspath(os.path.dirname(user.path or cluster.path))
    source = f"context {name} of kubeconfig {path}"
    return Context(name, source, _inline_files(cluster), _inline_files(user), directory)


def _load_documents(path_list: str) -> dict[str, Json]:
    """Return the content of each file in `path_list`, in order. Like kubectl, skips the files that do not exist."""
    paths = map(os.path.expanduser, path_list.split(os.pathsep))
    return {path: yaml.safe_load(Path(path).read_bytes()) or {} for path in paths if os.path.exists(path)}


def _merge_entries(documents: dict[str, Json], kind: str) -> dict[str, _Entry]:
    entries: dict[str, _Entry] = {}
    for path, document in documents.items():
        for item in document.get(f"{kind}s") or ():
            entries.setdefault(item["name"], _Entry(path, item.get(kind) or {}))
    return entries


def _inline_files(entry: _Entry) -> Json:
    values = dict(entry.values)
    for key in _FILE_KEYS:
        data_key = "token" if key == "tokenFile" else f"{key}-data"
        if (file := values.pop(key, None)) and not values.get(data_key):
            data = _read_file(f"{key} in kubeconfig {entry.path}", file, os.path.dirname(entry.path))
            values[data_key] = (data if key == "tokenFile" else base64.b64encode(data)).decode()
    return values


def _read_file(parameter: str, path: str, directory: str = "") -> bytes:
    try:
        return Path(directory, path).read_bytes()
    except OSError as error:
        value = "file content instead of a path" if is_file_content(path) else f"{path}: {error.strerror}"
        raise UnavailableError(
            f"Cannot read {parameter}, which is {value}. Give the path of a readable file."
        ) from None


def _create_error(path: str, cause: str) -> UnavailableError:
    return UnavailableError(
        f"Cannot use kubeconfig {path}: {cause}. Give the kubeconfig and context options, or set KUBECONFIG."
    )
