"""Reports each write of a module on a control-plane host to the lab, which may then kill the run or the host.

fork_server_main.py calls `install_wrappers` in a task's process. The hosts run this, so it keeps to Python 3.9.
"""

import functools
import http.client
import json
import os
import pathlib
import re
import shutil
import socket
import subprocess
import sys

SOCKET_NAME = "writes.socket"  # next to the hosts' root directories
# etcd's gateway takes a POST for every call, and so do Kubernetes' reviews and token requests.
_READ_PATHS = re.compile(r"/(status|list|range|snapshot|alarm|authenticate|token|\w+reviews)(\?|$)|dryRun")


def install_wrappers():
    root = os.environ.get("LAB_HOST_ROOT")
    if not root or not os.path.exists(socket_path := os.path.join(os.path.dirname(root), SOCKET_NAME)):
        return

    def wrap(owner, name, describe):
        """`describe(arguments, result)` returns the action and its target, or None for no write."""
        function = getattr(owner, name)

        @functools.wraps(function)
        def call_and_report(*arguments, **options):
            result = function(*arguments, **options)
            if write := describe(arguments, result):
                _report_write(socket_path, os.path.basename(root), *write)
            return result

        setattr(owner, name, call_and_report)

    def wrap_file_function(owner, name, path_index):
        def describe(arguments, _):
            path = str(arguments[path_index])
            return path.startswith(f"{root}/") and not path.startswith(f"{root}/tmp/") and (name, path[len(root) :])

        wrap(owner, name, describe)

    for owner, name in ((os, "rename"), (os, "replace"), (pathlib.Path, "rename"), (pathlib.Path, "replace")):
        wrap_file_function(owner, name, 1)
    wrap_file_function(shutil, "copytree", 1)
    for owner, name in ((pathlib.Path, "touch"), (pathlib.Path, "unlink"), (pathlib.Path, "write_text")):
        wrap_file_function(owner, name, 0)
    wrap(subprocess, "run", _describe_command)
    wrap(http.client.HTTPConnection, "putrequest", _remember_request)
    wrap(http.client.HTTPConnection, "getresponse", _describe_response)


def _describe_command(arguments, _):
    """Later arguments may be secret."""
    program, *rest = map(str, arguments[0])
    return "run", " ".join([os.path.basename(program), *rest[:1]])


def _remember_request(arguments, _):
    arguments[0].lab_request = arguments[1:3]


def _describe_response(arguments, response):
    method, path = arguments[0].lab_request
    is_write = method != "GET" and response.status < 300 and not _READ_PATHS.search(path)
    return is_write and (method, f":{arguments[0].port}{path}")


def _report_write(socket_path, address, action, target):
    """Return once the lab's hooks have run. Without the lab's reply, the task ends at once."""
    frame, call_sites = sys._getframe(), []
    while frame:
        if "ansible_collections" in frame.f_code.co_filename:
            call_sites.append(f"{frame.f_code.co_name}:{frame.f_lineno}")
        frame = frame.f_back
    report = {"address": address, "action": action, "target": target, "call_sites": call_sites}
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(socket_path)
        connection.sendall(json.dumps(report).encode() + b"\n")
        if not connection.recv(1):
            os._exit(1)
