"""A host's static pods: which program each runs, its flags, and where its files are. Runs on Python 3.9."""

from __future__ import annotations

import copy
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from .._common.errors import NodeopsError
from .._common.files import write_atomically

ETCD, ETCD_MANAGER, API_SERVER = "etcd", "etcd-manager", "kube-apiserver"
CONTROLLERS = ("kube-controller-manager", "kube-scheduler")


@dataclass(frozen=True)
class StaticPod:
    path: Path
    program: str
    document: dict[str, Any]
    container_index: int

    @property
    def annotations(self) -> Mapping[str, str]:
        return self.document["metadata"].get("annotations") or {}

    @property
    def container(self) -> dict[str, Any]:
        container: dict[str, Any] = self.document["spec"]["containers"][self.container_index]
        return container

    def get_flag(self, name: str) -> str | None:
        """Read the command line, even inside a shell script, or else etcd's environment variable."""
        matches = _compile_flag_pattern(name).findall(" ".join(_get_command_line(self.container)))
        if matches:
            return str(matches[-1]).strip("'\"")
        values = [
            variable.get("value", "$(?)")
            for variable in self.container.get("env") or ()
            if variable["name"] == _get_env_variable_name(name)
        ]
        return str(values[-1]) if values else None

    def list_flags(self) -> dict[str, list[str]]:
        """Return the values of each long flag, in order. A switch has the value true."""
        words = [word for argument in _get_command_line(self.container) for word in _split_script(argument)]
        flags: dict[str, list[str]] = {}
        for word, next_word in zip(words, [*words[1:], "-"]):
            if match := re.fullmatch(r"--(\w[\w.-]*)(?:=(.*))?", word, re.DOTALL):
                separate_value = next_word if re.match(r"(?!\d?[<>])[^-;|&]", next_word) else "true"
                flags.setdefault(match[1], []).append(separate_value if match[2] is None else match[2])
        return flags

    def is_flag_set(self, name: str) -> bool:
        """Whether a flag is given and not false. A switch needs no value."""
        bare_flag = re.search(rf"(?<!\S)--?{re.escape(name)}(?![^\s;])", " ".join(_get_command_line(self.container)))
        return bool(bare_flag) or self.get_flag(name) not in (None, "false")

    def get_flag_urls(self, name: str) -> list[str]:
        return [url for url in (self.get_flag(name) or "").split(",") if url]

    def resolve_host_path(self, path: str) -> str | None:
        """Translate a container path to a host path. Return None if no hostPath volume contains it."""
        volumes = {volume["name"]: volume.get("hostPath") for volume in self.document["spec"].get("volumes") or ()}
        mounts = self.container.get("volumeMounts") or ()
        container_path = PurePosixPath(path)
        for mount in sorted(mounts, key=lambda mount: -len(mount["mountPath"])):
            if container_path.is_relative_to(mount["mountPath"]):
                volume = volumes.get(mount["name"])
                relative_path = container_path.relative_to(mount["mountPath"])
                return str(PurePosixPath(volume["path"], mount.get("subPath", ""), relative_path)) if volume else None
        return None

    def copy_with_overrides(self, flags: Mapping[str, str], annotations: Mapping[str, str]) -> StaticPod:
        """Replace each flag in the command line. An absent flag becomes an environment variable."""
        pod = StaticPod(self.path, self.program, copy.deepcopy(self.document), self.container_index)
        pod.document["metadata"]["annotations"] = {**self.annotations, **annotations}
        for name, value in flags.items():
            env = [
                variable
                for variable in pod.container.get("env") or ()
                if variable["name"] != _get_env_variable_name(name)
            ]
            if _compile_flag_pattern(name).search(" ".join(_get_command_line(pod.container))):
                for part in {"command", "args"} & pod.container.keys():
                    pod.container[part] = _replace_flag(pod.container[part], name, value)
            else:
                env.append({"name": _get_env_variable_name(name), "value": value})
            if env or "env" in pod.container:
                pod.container["env"] = env
        return pod

    def copy_without_flag(self, name: str) -> StaticPod:
        """Remove a switch from the command line and from the environment."""
        pod = StaticPod(self.path, self.program, copy.deepcopy(self.document), self.container_index)
        switch = re.compile(rf"(?<!\S)--?{re.escape(name)}(=[^\s;]*)?(?![^\s;])")
        for part in {"command", "args"} & pod.container.keys():
            arguments = map(str, pod.container[part])
            pod.container[part] = [switch.sub("", argument) for argument in arguments if not switch.fullmatch(argument)]
        variables = pod.container.pop("env", None) or ()
        if env := [variable for variable in variables if variable["name"] != _get_env_variable_name(name)]:
            pod.container["env"] = env
        return pod

    def write_manifest(self, path: Path) -> None:
        with write_atomically(str(path), 0o600) as file:
            file.write(_import_yaml().safe_dump(self.document, sort_keys=False, encoding="utf-8"))


def read_static_pods(directory: Path) -> list[StaticPod]:
    """Return the pods of etcd and of the control plane among the files that a kubelet would read."""
    yaml = _import_yaml()
    pods = []
    for path in sorted(directory.glob("[!.]*")):
        try:
            document = _parse_manifest(path.read_bytes())
            programs = [_detect_program(container) for container in document["spec"]["containers"]]
        except (IsADirectoryError, FileNotFoundError, yaml.YAMLError, KeyError, TypeError, AttributeError):
            continue  # as the kubelet does
        pods += [StaticPod(path, program, document, index) for index, program in enumerate(programs) if program]
    return pods


@lru_cache
def _parse_manifest(content: bytes) -> Any:
    """Each probe reads every manifest again, and PyYAML is slow. Callers copy a document before they change it."""
    return _import_yaml().safe_load(content)


def _detect_program(container: Mapping[str, Any]) -> str | None:
    line = " ".join(_get_command_line(container))
    image = re.split("[:@]", container.get("image", "").rpartition("/")[2])[0]
    if "--etcd-servers" in line:
        return API_SERVER
    if re.search(r"(^|[\s/])etcd-manager(\s|$)", line):
        return ETCD_MANAGER
    if re.search(r"(^|\s)(/\S*/)?etcd(\s|$)", line) or (image == ETCD and not container.get("command")):
        return ETCD
    return next((program for program in CONTROLLERS if program in line or image == program), None)


def _get_command_line(container: Mapping[str, Any]) -> list[str]:
    return [str(argument) for part in ("command", "args") for argument in container.get(part) or ()]


def _split_script(argument: str) -> list[str]:
    """An argument that has flags after its first word is a shell script."""
    if argument.startswith("-") or not re.search(r"\s--\w", argument):
        return [argument]
    words = re.findall(r"""(?:"[^"]*"|'[^']*'|[^\s;])+|;""", argument.replace("\\\n", " "))
    return [re.sub(r"""(["'])(.*?)\1""", r"\2", word) for word in words]


def _get_env_variable_name(flag: str) -> str:
    return "ETCD_" + flag.upper().replace("-", "_")


def _compile_flag_pattern(name: str) -> re.Pattern[str]:
    return re.compile(rf"""(?<!\S)--?{re.escape(name)}(?:=|\s+)("[^"]*"|'[^']*'|[^\s;]+)""")


def _replace_flag(arguments: list[str], name: str, value: str) -> list[str]:
    edited_arguments = []
    for index, argument in enumerate(map(str, arguments)):
        if index and arguments[index - 1] in (f"--{name}", f"-{name}"):
            edited_arguments.append(value)
        else:
            setting = f"--{name}={shlex.quote(value) if len(argument.split()) > 1 else value}"
            edited_arguments.append(_compile_flag_pattern(name).sub(setting.replace("\\", r"\\"), argument))
    return edited_arguments


def _import_yaml() -> Any:
    try:
        import yaml
    except ImportError as error:
        raise NodeopsError(
            "This host's Python lacks PyYAML, which reading its manifests needs. Install python3-yaml (or "
            "python3-pyyaml), or set ansible_python_interpreter to the Python that cloud-init uses."
        ) from error
    return yaml
