"""Keeps credentials out of messages that quote a library, a subprocess or an exception. Runs on Python 3.9."""

from __future__ import annotations

import os
import re
import traceback
from collections.abc import Mapping

REDACTED = "<redacted>"

_SECRET_VARIABLE = re.compile(r"TOKEN|SECRET|PASSWORD|ACCESS_KEY|API_KEY", re.IGNORECASE)
_MIN_SECRET_LENGTH = 8
_URL_USERINFO = re.compile(r"(?<=://)[^/\s]+(?=@)")
_TOKEN_LIKE = re.compile(r"[\w+=-]{32,}")
_FILE_CONTENT = re.compile(r"[\r\n{]|:\s|[A-Za-z0-9+/=]{200}")


def is_header_safe(credential: str) -> bool:
    """HTTP libraries reject other values with an exception that quotes them."""
    return re.fullmatch(r"[ -~]*", credential) is not None


def is_file_content(value: object) -> bool:
    """Whether a parameter that takes paths has a mapping, or YAML, JSON, PEM or base64 text, instead."""
    if not isinstance(value, str):
        return True
    return bool(_FILE_CONTENT.search(value.strip())) and not os.path.exists(os.path.expanduser(value))


def redact_urls(text: str) -> str:
    return _URL_USERINFO.sub(REDACTED, text)


def redact_output(text: str, environment: Mapping[str, str]) -> str:
    """Remove the secret values of `environment`, and anything shaped like a token, from a subprocess's output."""
    for name, value in environment.items():
        if _SECRET_VARIABLE.search(name):
            for fragment in value.split():
                if len(fragment) >= _MIN_SECRET_LENGTH:
                    text = text.replace(fragment, REDACTED)
    return _TOKEN_LIKE.sub(REDACTED, redact_urls(text))


def describe_exception(error: BaseException) -> str:
    """The type and the innermost source locations. The message is omitted, because it can quote any value."""
    frames = traceback.extract_tb(error.__traceback__)
    own_frames = [frame for frame in frames if "/plugins/module" in frame.filename]
    locations = (f"{'/'.join(frame.filename.split('/')[-2:])}:{frame.lineno}" for frame in (own_frames or frames)[-3:])
    return f"{type(error).__name__} at {' > '.join(locations)}"
