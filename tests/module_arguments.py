"""Runs a module in this process, with Ansible's validator, up to the point where it would open a session."""

import contextlib
import importlib
import io
import json
import threading

import pytest
from ansible.module_utils.testing import patch_module_args


class ArgumentsAccepted(BaseException):
    """The module accepted its arguments, and was about to open a session."""


def _raise_accepted(*_):
    raise ArgumentsAccepted


def validate_arguments(module_name, /, **arguments):
    """Return the module's failed result, or None if it accepted `arguments`."""
    module = importlib.import_module(f"ansible_collections.nodeops.aws.plugins.modules.{module_name}")
    with (
        pytest.MonkeyPatch.context() as patch,
        patch_module_args({"cluster": "prod", "_ansible_inject_invocation": True, **arguments}),
        contextlib.redirect_stdout(io.StringIO()) as output,
        pytest.raises((SystemExit, ArgumentsAccepted)) as exit_info,
    ):
        patch.setattr(module, "open_session", _raise_accepted)
        patch.setattr("signal.signal", lambda *_: None)
        patch.setattr(threading, "excepthook", threading.excepthook)  # Restores the hook that the module replaces.
        module.main()
    return None if exit_info.type is ArgumentsAccepted else json.loads(output.getvalue())
