import copy
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display
from ansible.utils.vars import load_extra_vars

from ..module_utils._common.errors import PreconditionError
from ..module_utils._rollout.model.option_values import COMMAND_DIRECTORY_VARIABLE
from ..plugin_utils._playbooks import PLAYBOOKS, get_playbook_variables
from ..plugin_utils._terminal import display_lines
from ..plugin_utils._variables import find_unanswered_variables, read_variables, resolve_environment_paths
lazy from ..module_utils._ansible.timeline_file import record_invalid_arguments

# Jinja would parse the shell's ${#NAME} as the start of a comment. No variable contains a NUL.
_WITHOUT_COMMENTS = {"comment_start_string": "\0#"}


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: Any = None, task_vars: Any = None) -> Any:
        super().run(tmp, task_vars)
        _, arguments = self.validate_argument_spec({"role": {"required": True, "choices": list(PLAYBOOKS)}})
        extra = load_extra_vars(self._loader)
        if unanswered_names := find_unanswered_variables(arguments["role"], extra):
            extra = {name: value for name, value in extra.items() if name not in unanswered_names}
            task_vars = self._load_task_variables(extra, task_vars["inventory_hostname"])

        def get_value(name: str) -> Any:
            if name not in task_vars:
                return None
            try:
                value = self._render_value(task_vars[name])
            except AnsibleError:  # Its text quotes the value, which may be a secret.
                raise PreconditionError(
                    f"{name} contains a Jinja template that is invalid or uses an undefined variable. Fix it, or "
                    f"keep the text literal: tag it !unsafe in a file given with -e @FILE."
                ) from None
            return "" if value is None else value

        explicit = {*extra, *self._task.get_play().get_vars(), *self._task.get_vars()}
        try:
            variables, warnings = read_variables(
                arguments["role"], get_value, extra, explicit, task_vars.keys() - explicit
            )
        except PreconditionError as error:
            # Ansible would print `msg` twice, or with no_log not at all. The error quotes no structured value.
            display_lines(*str(error).splitlines())
            with suppress(PreconditionError):
                names = get_playbook_variables(arguments["role"]).keys() & {"cluster", "log_file", "timeline_file"}
                params = {name: get_value(name) for name in names}
                record_invalid_arguments(params, str(error), check_mode=bool(self._task.check_mode))
            return {"failed": True, "msg": "The playbook's variables are invalid. See the error above."}
        for warning in warnings:
            Display().warning(warning)
        environment = {**resolve_environment_paths(os.environ), COMMAND_DIRECTORY_VARIABLE: os.getcwd()}
        return {"changed": False, "environment": environment, **variables}

    def _load_task_variables(self, extra: Mapping[str, Any], host_name: str) -> Any:
        """Ansible has no public interface to the values that extra variables override."""
        manager = copy.copy(self._task.get_variable_manager())
        manager._extra_vars = extra
        return manager.get_vars(self._task.get_play(), manager._inventory.get_host(host_name), self._task)

    def _render_value(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self._render_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._render_value(item) for item in value]
        rendered = self._templar.template(value, overrides=_WITHOUT_COMMENTS)
        # A copy has no trust tag, so later tasks do not template it again.
        return "".join(rendered) if isinstance(rendered, str) else rendered
