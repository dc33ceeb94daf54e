"""Runs a step on a control-plane host, and fetches the files of the snapshot step.

ansible.builtin.fetch would encode those files in JSON if it uses become.
"""

import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleConnectionFailure, AnsibleError

from ..module_utils._common.errors import NodeopsError
from ..module_utils._common.files import require_free_space
from .live import ActionModule as LiveAction


class ActionModule(LiveAction):
    def run(self, tmp: Any = None, task_vars: Any = None) -> Any:
        """An unreachable result would skip the rescue that releases the locks and reports the health of etcd."""
        try:
            return self._run_step(tmp, task_vars)
        except AnsibleConnectionFailure as error:
            host = self._task.delegate_to or task_vars["inventory_hostname"]
            return {"failed": True, "msg": f"Host {host} is unreachable: {error.message.strip()}"}

    def _run_step(self, tmp: Any, task_vars: Any) -> Any:
        if self._task.args.get("step") != "snapshot" or self._task.check_mode:
            return super().run(tmp, task_vars)
        # Login scripts may print before the command does.
        output = self._low_level_execute_command("id -u", sudoable=False)["stdout"].split()
        self._task.args["reader_uid"] = output[-1] if output else None
        result = super().run(tmp, task_vars)
        if saved := result.get("saved"):
            try:
                saved["local_directory"] = self._fetch_files(saved)
            except NodeopsError as error:
                result |= {"failed": True, "msg": str(error)}
            finally:
                if result.get("failed") or not self._task.args.get("keep_host_copy"):
                    self._low_level_execute_command(f"rm -rf {shlex.quote(saved['host_directory'])}")
        return result

    def _fetch_files(self, saved: dict[str, Any]) -> str:
        files = [*(snapshot["file"] for snapshot in saved["etcd"].values()), *filter(None, [saved["certificates"]])]
        parent = Path(vars(constants)["DEFAULT_LOCAL_TMP"])
        require_free_space(parent, sum(file["size"] for file in files), "Free some, or set ANSIBLE_LOCAL_TEMP.")
        directory = tempfile.mkdtemp(dir=parent)
        for name in (Path(file["name"]).name for file in files):
            try:
                self._connection.fetch_file(f"{saved['host_directory']}/{name}", f"{directory}/{name}")
            except (AnsibleError, OSError) as error:
                shutil.rmtree(directory)
                raise NodeopsError(
                    f"Cannot fetch {saved['host_directory']}/{name}: {error}. Check that the connection's user can "
                    "enter snapshot_dir, and run again."
                ) from error
        return directory
