"""kops's user data: a script that embeds kube_env.yaml, alone or as the first part of a MIME message."""

import base64
import gzip
import hashlib
import re
from collections.abc import Mapping, Sequence

_PLAIN_SETTINGS_PATTERN = re.compile(
    rb"cat > conf/kube_env\.yaml << '__EOF_KUBE_ENV'\n(.*?)\n__EOF_KUBE_ENV", re.DOTALL
)
_COMPRESSED_SETTINGS_PATTERN = re.compile(rb'echo "([A-Za-z0-9+/=]+)" \| base64 -d \| gzip -d > conf/kube_env\.yaml')
_MIME_HEADER = b'Content-Type: multipart/mixed; boundary="MIMEBOUNDARY"\r\nMIME-Version: 1.0\r\n\r\n'
_MIME_PART_PATTERN = re.compile(
    rb'--MIMEBOUNDARY\r\nContent-Disposition: attachment; filename="([^"]*)"\r\n[^\r]*\r\nContent-Type: ([^\r]*)\r\n'
    rb"[^\r]*\r\n\r\n(.*?)\r\n(?=--MIMEBOUNDARY)",
    re.DOTALL,
)
_NODEUP_PART_NAME = "nodeup.sh"
CONFIG_HASH_SETTING = "NodeupConfigHash"


def compute_config_hash(node_config: bytes) -> str:
    return base64.b64encode(hashlib.sha256(node_config).digest()).decode()


def read_setting(user_data: bytes, name: str) -> str | None:
    match = re.search(rf'^{name}: "?(.*?)"?$', _extract_settings(user_data).decode(), re.MULTILINE)
    return match[1] if match else None


def replace_setting(user_data: bytes, name: str, yaml_value: str) -> bytes:
    """`yaml_value` must already be formatted as a YAML scalar."""
    line = f"{name}: {yaml_value}".encode()
    settings = re.sub(rf"(?m)^{name}: .*$".encode(), lambda _: line, _extract_settings(user_data))
    return _embed_settings(user_data, settings, compress=is_compressed(user_data))


def is_compressed(user_data: bytes) -> bool:
    return bool(_COMPRESSED_SETTINGS_PATTERN.search(user_data))


def set_compression(user_data: bytes, compress: bool) -> bytes:
    return _embed_settings(user_data, _extract_settings(user_data), compress=compress)


def read_additional_parts(user_data: bytes) -> list[dict[str, str]]:
    return [
        {"name": name.decode(), "type": content_type.decode(), "content": content.decode(errors="replace")}
        for name, content_type, content in _MIME_PART_PATTERN.findall(user_data)
        if name.decode() != _NODEUP_PART_NAME
    ]


def replace_additional_parts(user_data: bytes, parts: Sequence[Mapping[str, str]]) -> bytes:
    if read_additional_parts(user_data) == list(parts):
        return user_data
    scripts = (
        content for name, _, content in _MIME_PART_PATTERN.findall(user_data) if name.decode() == _NODEUP_PART_NAME
    )
    script = next(scripts, b"") if user_data.startswith(_MIME_HEADER) else user_data
    if not parts:
        return script
    mime_parts = [_format_mime_part(_NODEUP_PART_NAME, "text/x-shellscript", script)] if script else []
    mime_parts += [_format_mime_part(part["name"], part["type"], part["content"].encode()) for part in parts]
    return _MIME_HEADER + b"".join(mime_parts) + b"--MIMEBOUNDARY--\r\n"


def _format_mime_part(name: str, content_type: str, content: bytes) -> bytes:
    headers = (
        f'--MIMEBOUNDARY\r\nContent-Disposition: attachment; filename="{name}"\r\nContent-Transfer-Encoding: 7bit\r\n'
        f"Content-Type: {content_type}\r\nMime-Version: 1.0\r\n\r\n"
    )
    return headers.encode() + content + b"\r\n"


def _extract_settings(user_data: bytes) -> bytes:
    if match := _COMPRESSED_SETTINGS_PATTERN.search(user_data):
        return gzip.decompress(base64.b64decode(match[1]))
    return match[1] if (match := _PLAIN_SETTINGS_PATTERN.search(user_data)) else b""


def _embed_settings(user_data: bytes, settings: bytes, *, compress: bool) -> bytes:
    # Go's gzip output differs from Python's, so unchanged settings are not recompressed.
    if (settings, compress) == (_extract_settings(user_data), is_compressed(user_data)):
        return user_data
    if compress:
        encoded = base64.b64encode(gzip.compress(settings, mtime=0))
        command = b'echo "' + encoded + b'" | base64 -d | gzip -d > conf/kube_env.yaml'
    else:
        command = b"cat > conf/kube_env.yaml << '__EOF_KUBE_ENV'\n" + settings + b"\n__EOF_KUBE_ENV"
    return (_COMPRESSED_SETTINGS_PATTERN if is_compressed(user_data) else _PLAIN_SETTINGS_PATTERN).sub(
        lambda _: command, user_data, count=1
    )
