"""Reads `plan_id` and `plan_file`, which `instance_group` takes both as options and as keys of `roll`."""

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.common.validation import check_type_path

from .._common.errors import PreconditionError
from .._instance_groups.commands.review import ReviewOptions


def parse_review_options(module: AnsibleModule) -> ReviewOptions:
    roll = module.params.get("roll") or {}
    plan_ids = {str(value).strip() for value in (module.params["plan_id"], roll.get("plan_id")) if value is not None}
    if len(plan_ids) > 1:
        raise PreconditionError(f"plan_id and roll.plan_id differ: {', '.join(sorted(plan_ids))}. Give one of them.")
    path = roll.get("plan_file") or module.params["plan_file"]
    return ReviewOptions(
        next(iter(plan_ids), None), check_type_path(path) if path else None, module.check_mode, module._diff
    )
