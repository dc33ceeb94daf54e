"""A program that imports libraries once, then forks a process for each request.

Its arguments are the path of its Unix socket and a kind of request. A request is a line of JSON. The reply is a line
with the process id, then a line with the exit code.

A `module` request names one of the collection's modules, and a `command` request has the arguments of one of Ansible's
commands. A `payload` or `host-payload` request starts another server, which imports one module's payload and runs the
tasks that have it. A request from the lab names a log file, and one from another interpreter passes its standard
streams.

The control-plane hosts run this program too, so it keeps to Python 3.9.
"""

import atexit
import base64
import contextlib
import ctypes
import gc
import importlib
import json
import os
import re
import runpy
import signal
import socket
import sys
import threading
from pathlib import Path

from host_writes import install_wrappers
from process_tree import kill_tree

_PR_SET_PDEATHSIG = 1


def fork_child():
    """Like `os.fork`, but Linux sends the child SIGKILL when its parent exits."""
    parent_pid = os.getpid()
    if (pid := os.fork()) == 0:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent_pid:
            os._exit(1)
    return pid


def serve_requests(socket_path):
    """Return only in a process forked for a request, with that request."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(socket_path)
        listener.listen()
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Linux reaps the supervisors.
        while True:
            connection, _ = listener.accept()
            if fork_child() == 0:
                break
            connection.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with connection, connection.makefile("rb") as lines:
        first_byte, streams, *_ = socket.recv_fds(connection, 1, 3)
        request = json.loads(first_byte + lines.readline())
        for descriptor, stream in enumerate(streams):
            os.dup2(stream, descriptor)
            os.close(stream)
        if (pid := fork_child()) == 0:
            os.setsid()  # Before the reply, because the lab signals the process group.
            connection.sendall(b"%d\n" % os.getpid())
            return request
        if streams:  # The requesting interpreter stands for the process, so both are killed together.
            threading.Thread(target=kill_on_disconnect, args=(connection, pid), daemon=True).start()
        connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def kill_on_disconnect(connection, pid):
    with contextlib.suppress(OSError):
        connection.recv(1)
    kill_tree(pid)
    os._exit(1)


def enter_environment(cwd, env, log=None):
    if log:
        with open(log, "ab") as output:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(output.fileno(), stream.fileno())
    for path in filter(None, env.get("LAB_NAMESPACES", "").split(":")):  # those of the requesting control-plane host
        with open(path) as namespace:
            if ctypes.CDLL(None).setns(namespace.fileno(), 0):
                sys.exit(f"The fork server cannot enter the namespace {path}.")
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)


def serve_payload(arguments):
    """Import the module of a task from that task's archive, then run every task that has the same archive."""
    socket_path, source = arguments
    with contextlib.suppress(Exception):  # Each task then reports the failure itself.
        fields = dict(re.findall(r"^(module_fqn|zip_data)='(.*)',$", source, re.MULTILINE))
        archive = Path(f"{socket_path}-{os.getpid()}.zip")
        archive.write_bytes(base64.b64decode(fields["zip_data"]))
        sys.path.insert(0, str(archive))
        importlib.import_module("ansible.module_utils._internal._ansiballz._loader")
        if use_installed_collection := runpy.run_module(fields["module_fqn"]).get("use_installed_collection"):
            use_installed_collection()
            sys.modules["preloading"].preload_modules()
    run_requests(socket_path, run_payload)


def run_payload(arguments):
    sys.argv[:] = [""]
    install_wrappers()
    exec(compile(arguments[0], "<stdin>", "exec"), {"__name__": "__main__", "__file__": "<stdin>"})


def run_module(arguments):
    sys.argv[:] = arguments
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


def prepare_runner(request_kind):
    """Import the libraries of `request_kind`, and return the function that runs a request's arguments."""
    if request_kind == "host-payload":
        return serve_payload
    if request_kind == "command":
        commands = importlib.import_module("ansible_commands")
        commands.preload_commands()
        return commands.run_command
    preloading = importlib.import_module("preloading")
    preloading.preload_libraries()
    if request_kind == "payload":
        return serve_payload
    preloading.preload_modules()
    return run_module


def run_requests(socket_path, run):
    gc.freeze()
    gc.enable()
    request = serve_requests(socket_path)
    arguments = request.pop("arguments")
    enter_environment(**request)
    run(arguments)


def exit_without_finalization(exit_codes):
    """Finalization would write to every object, and so copy every page of the server."""
    if exit_codes:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        os._exit(exit_codes[0])


def main(socket_path, request_kind):
    exit_codes = []
    atexit.register(exit_without_finalization, exit_codes)  # Runs after the threads and the later callbacks end.
    gc.disable()
    run = prepare_runner(request_kind)
    del sys.path[0]  # this file's directory
    try:
        run_requests(socket_path, run)
    except SystemExit as request_to_exit:
        if isinstance(request_to_exit.code, int):
            exit_codes.append(request_to_exit.code)
        raise


if __name__ == "__main__":
    main(*sys.argv[1:])
