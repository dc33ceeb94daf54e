"""Passes the playbook run's identity to the module, so that one Lease spans all tasks of that run."""

import os
from typing import Any

from ansible import constants

from .controller import ActionModule as ControllerAction


class ActionModule(ControllerAction):
    def run(self, tmp: Any = None, task_vars: Any = None) -> Any:
        # Each playbook run has its own temporary directory, whose name has a random suffix.
        arguments, directory = self._task.args, vars(constants)["DEFAULT_LOCAL_TMP"]
        arguments["playbook"] = {"pid": os.getppid(), "run": directory[-8:]}
        if arguments.get("step") == "download_backup":  # Ansible deletes the directory when the playbook ends.
            arguments["recovery"] = {**arguments.get("recovery", {}), "directory": directory}
        return super().run(tmp, task_vars)
