from typing import Any

from ansible.plugins.action import ActionBase

from ..plugin_utils._terminal import display_lines, format_host_prefix


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: Any = None, task_vars: Any = None) -> Any:
        super().run(tmp, task_vars)
        _, arguments = self.validate_argument_spec({"text": {"type": "str", "required": True}})
        if not self._task.no_log:
            display_lines(*arguments["text"].rstrip("\n").split("\n"), prefix=format_host_prefix(task_vars))
        return {"changed": False}
