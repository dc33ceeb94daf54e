"""Filters inventory variables. Generic names such as `packages` or `image` may be defined for other plays."""

from collections.abc import Collection

from ._playbooks import CHANGE_VARIABLES, PLAYBOOKS, get_names_and_aliases, get_playbook_variables, get_role_variables


def find_ignored_variables(role: str, explicit: Collection[str], inherited: Collection[str]) -> set[str]:
    """Return the names in `inherited` that must not affect the plan. `explicit` lists extra and play variables."""
    role_variables, one_of = get_role_variables(role), PLAYBOOKS[role].required_one_of
    spellings = {name: get_names_and_aliases({name: spec}) for name, spec in get_playbook_variables(role).items()}
    explicit_names = {name for name, names in spellings.items() if not names.isdisjoint(explicit)}
    inventory_defines_run = explicit_names.isdisjoint({"group", *CHANGE_VARIABLES})

    def is_accepted(name: str) -> bool:
        if name in explicit_names:
            return False
        if name not in CHANGE_VARIABLES:
            return True
        is_required = role_variables.get(name, {}).get("required") or (
            name in one_of and explicit_names.isdisjoint(one_of)
        )
        return name in role_variables and bool(is_required or inventory_defines_run)

    return {
        spelling
        for name, names in spellings.items()
        if not is_accepted(name)
        for spelling in names
        if spelling in inherited
    }
