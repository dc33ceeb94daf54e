"""Validates a playbook's variables and converts them to its role's variables."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ..module_utils._ansible.arguments import BLANK_VALUE_HINTS, WILDCARD, find_integer_error, is_empty
from ..module_utils._common.errors import PreconditionError
from ..module_utils._common.redaction import is_file_content
from ..module_utils._rollout.model.option_values import CommandOption
from ._coercion import coerce_value, make_paths_absolute
from ._inventory import find_ignored_variables
from ._playbooks import CHANGE_VARIABLES, CONNECTION_VARIABLES, PLAYBOOKS, get_playbook_variables, get_role_variables
from ._unused_variables import IGNORE_VARIABLES, validate_unused_variables

# The modules also reject empty values for these, but their errors use the module option names.
_NON_EMPTY_LIST_VARIABLES = ("zones", "machine_types")
_GATE_VARIABLES = (*map(str, CommandOption), "gate_alarms", "stop_at")
# A blank limit is an error, so these keywords mean omitted. They also override the inventory.
_OMIT_KEYWORDS = {
    **dict.fromkeys(("instances", "max_nodes"), WILDCARD),
    **dict.fromkeys(("on_demand_base", "on_demand_percent"), "keep"),
    **dict.fromkeys((*_GATE_VARIABLES, "plan_id"), "none"),
}
_LAST_CHANGE = "@last"
"""The same for the `group` of rollback. No group of kops can have this name."""
_UNANSWERED = "@inventory"
"""The default of an AWX survey question that may not be blank."""
_BLANK_VARIABLE_HINTS = {
    **BLANK_VALUE_HINTS,
    "instances": f"{BLANK_VALUE_HINTS['instances']}, or {WILDCARD} for no filter",
    "max_nodes": f"{BLANK_VALUE_HINTS['max_nodes']}, or {WILDCARD} for no limit",
    "on_demand_base": f"{BLANK_VALUE_HINTS['on_demand_base']}, or keep",
    "on_demand_percent": f"{BLANK_VALUE_HINTS['on_demand_percent']}, or keep",
    **{name: f"{BLANK_VALUE_HINTS[name]}, or none" for name in _GATE_VARIABLES},
    "roll": "Give true or false",
}
_PREVIOUS_JOB = "previous_job"
"""As plan_id: the id in the stats that AWX passes on from a workflow's earlier job."""
_PATH_ENVIRONMENT_VARIABLES = (
    "KUBECONFIG",
    "K8S_AUTH_KUBECONFIG",
    "K8S_AUTH_SSL_CA_CERT",
    "K8S_AUTH_CERT_FILE",
    "K8S_AUTH_KEY_FILE",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_CA_BUNDLE",
)


def read_variables(
    role: str,
    get_value: Callable[[str], Any],
    extra_names: Iterable[str],
    explicit: Collection[str] = (),
    inherited: Collection[str] = (),
) -> tuple[dict[str, Any], list[str]]:
    """Return the role's variables, without the role prefix, and a list of warnings.

    `get_value` returns None only for an undefined variable. `extra_names` lists the extra variables, `explicit` the
    extra and play variables, and `inherited` all others, such as inventory variables.
    """
    playbook, ignored = PLAYBOOKS[role], find_ignored_variables(role, explicit, inherited)
    specs = {**get_playbook_variables(role), IGNORE_VARIABLES: {"type": "list", "elements": "str"}}
    provided: dict[str, Any] = {}
    errors: list[str] = []
    for name, spec in specs.items():
        try:
            if (role, name) == ("rollback", "group") and get_value(name) == _LAST_CHANGE:
                continue
            if (value := _read_variable(name, spec, get_value, ignored)) is not None:
                provided[name] = value
        except PreconditionError as error:
            errors += error.errors
    if playbook.required_one_of and not errors and not provided.keys() & playbook.required_one_of:
        errors.append(f"There is nothing to change. Give {' or '.join(playbook.required_one_of)}.")
    unused_errors, warnings = validate_unused_variables(role, extra_names, provided.pop(IGNORE_VARIABLES, ()))
    if errors or unused_errors:
        raise PreconditionError(*errors, *unused_errors)
    warnings += [
        f"The inventory variable {name} is ignored, as it may be meant for other plays. To use it, give it with -e."
        for name in sorted(ignored)
    ]
    if provided.get("roll") is False:
        ineffective_names = (
            name for name in provided if name in playbook.roll_options and name not in playbook.options
        )
        warnings += [f"{name} has no effect, as roll is false." for name in ineffective_names]
    role_variables = get_role_variables(role)
    forwarded = {name: value for name, value in provided.items() if name not in role_variables}
    result = {
        **{name: value for name, value in provided.items() if name in role_variables},
        "options": {name: value for name, value in forwarded.items() if name in playbook.options},
        "roll_options": {name: value for name, value in forwarded.items() if name in playbook.roll_options},
    }
    return result, warnings


def find_unanswered_variables(role: str, extra_variables: Mapping[str, Any]) -> set[str]:
    """Return the extra variables that must not override the inventory. An AWX survey cannot omit a variable."""
    specs = get_playbook_variables(role)
    # A blank value must not select a cluster or a change from the inventory.
    strict_names = {*_BLANK_VARIABLE_HINTS, *CONNECTION_VARIABLES, *CHANGE_VARIABLES}
    strict_names |= {name for name, spec in specs.items() if spec.get("required")}
    return {
        name
        for name, value in extra_variables.items()
        if name in specs and (value == _UNANSWERED or (value in ("", None) and name not in strict_names))
    }


def resolve_environment_paths(environment: Mapping[str, str]) -> dict[str, str]:
    """Return absolute paths. Omit file content, which the task result would show. The module reports that error."""
    values = {name: environment[name] for name in _PATH_ENVIRONMENT_VARIABLES if environment.get(name)}
    return {name: make_paths_absolute(value) for name, value in values.items() if not is_file_content(value)}


def _read_variable(
    name: str, spec: Mapping[str, Any], get_value: Callable[[str], Any], ignored: Collection[str]
) -> Any:
    aliases = (alias for alias in (name, *spec.get("aliases", ())) if alias not in ignored)
    defined = {alias: value for alias in aliases if (value := get_value(alias)) is not None}
    if name in _OMIT_KEYWORDS and str(defined.get(name)).strip() == _OMIT_KEYWORDS[name]:
        return None
    if name == "plan_id" and defined.get(name) == _PREVIOUS_JOB:
        return _get_previous_plan_id(get_value("nodeops"))
    if name == "kubeconfig" and defined.get(name) and is_file_content(defined[name]):
        raise PreconditionError(
            "kubeconfig has file content instead of a path. Write it to a file, and give that path."
        )
    coerced_values = {alias: coerce_value(alias, value, spec) for alias, value in defined.items()}
    for alias, coerced in coerced_values.items():
        if name in _BLANK_VARIABLE_HINTS and is_empty(coerced):
            raise PreconditionError(
                f"{alias} is {'an empty list' if coerced == [] else 'blank'}. {_BLANK_VARIABLE_HINTS[name]}."
            )
    provided = {alias: value for alias, value in coerced_values.items() if value is not None}
    value = next(iter(provided.values()), spec.get("default"))
    if any(other != value for other in provided.values()):
        raise PreconditionError(f"{name} has conflicting values in {' and '.join(provided)}. Give one of them.")
    if value == [] and name in _NON_EMPTY_LIST_VARIABLES:
        raise PreconditionError(f"{name} is an empty list. Give at least one item.")
    if value is None:
        if spec.get("required"):
            raise PreconditionError(f"{name} is missing. Give it with -e {name}=VALUE.")
        return None
    if spec.get("type") == "int" and (error := find_integer_error(name, value)):
        raise PreconditionError(error)
    validation = ArgumentSpecValidator({name: {**spec, "aliases": []}}).validate({name: value})
    if validation.error_messages:
        is_quotable = spec.get("type") == "bool" or "choices" in spec  # Anything else may be a secret.
        raise PreconditionError(
            f"{name} is {repr(value) if is_quotable else 'of the wrong type'}. Give {_describe_expected_value(spec)}."
        )
    return validation.validated_parameters[name]


def _get_previous_plan_id(stats: Any) -> str:
    if not (isinstance(stats, Mapping) and stats.get("plan_id")):
        raise PreconditionError(
            f"plan_id is {_PREVIOUS_JOB}, but no earlier job has published nodeops.plan_id. Run this job after a "
            "preview in a workflow, or give the id that a preview prints."
        )
    return str(stats["plan_id"])


def _describe_expected_value(spec: Mapping[str, Any]) -> str:
    type_descriptions = {"bool": "true or false", "list": "a list", "dict": "KEY=VALUE pairs, or JSON"}
    return " or ".join(spec.get("choices", ())) or type_descriptions.get(spec.get("type", ""), "text")
