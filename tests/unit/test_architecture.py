"""Rules on the structure of plugins/module_utils, checked on its syntax trees."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2] / "plugins" / "module_utils"
LAYERS = (
    "_ansible",
    "_control_plane",
    "_instance_groups.commands",
    "_instance_groups.planning",
    "_instance_groups.validation",
    "_instance_groups.backends",
    "_instance_groups.definition",
    "_instance_groups.discovery",
    "_instance_groups.spec",
    "_rollout.runtime",
    "_rollout.planning",
    "_rollout.reconcile",
    "_rollout.drain",
    "_rollout.capacity",
    "_rollout.strategies",
    "_rollout.gates",
    "_rollout.model",
    "_drift",
    "_kops",
    "_launch_templates",
    "_user_data",
    "_manifests",
    "_session",
    "_kubernetes",
    "_aws",
    "_host",
    "_etcd",
    "_common",
)
"""A module may import only from its own layer and from those after it."""
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text()) for path in ROOT.rglob("*.py")
}


def list_imports(module):
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = [*module.split(".")[: -node.level], *(node.module.split(".") if node.module else ())]
            names = (".".join([*base, alias.name]) for alias in node.names)
            yield from {name if name in TREES else ".".join(base) for name in names}


def get_layer_index(module):
    indexes = [index for index, layer in enumerate(LAYERS) if f"{module}.".startswith(f"{layer}.")]
    assert indexes, f"{module} is in no layer. Add its package to LAYERS."
    return indexes[0]


def test_modules_import_only_from_lower_layers():
    violations = [
        f"{module} imports {imported}"
        for module in sorted(TREES)
        for imported in list_imports(module)
        if get_layer_index(imported) < get_layer_index(module)
    ]
    assert not violations, "\n".join(violations)


def test_modules_have_no_import_cycle():
    sorter = graphlib.TopologicalSorter({module: set(list_imports(module)) for module in TREES})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        pytest.fail(f"Import cycle: {' <- '.join(error.args[1])}")


def test_only_the_aws_package_calls_aws():
    violations = [
        f"{module}:{node.lineno}"
        for module, tree in sorted(TREES.items())
        if not module.startswith("_aws.")
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and node.attr in ("call", "call_once", "search")
        and ast.unparse(node.value).endswith("aws")
    ]
    assert not violations, "\n".join(violations)


def test_engine_compares_roles_only_in_its_strategies():
    violations = [
        f"{module}:{node.lineno}"
        for module, tree in sorted(TREES.items())
        if module.startswith("_rollout.") and not module.startswith("_rollout.strategies.")
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare | ast.MatchValue) and "Role." in ast.unparse(node)
    ]
    assert not violations, "\n".join(violations)


def list_modules_with(predicate):
    modules = {module for module, tree in TREES.items() if any(map(predicate, ast.walk(tree)))}
    assert modules, "The predicate matches nothing, not even the allowed modules."
    return modules


def test_decisions_do_not_test_for_the_control_plane():
    modules = list_modules_with(lambda node: isinstance(node, ast.Attribute) and node.attr == "runs_control_plane")
    assert {module.rpartition(".")[0] for module in modules} == {"_rollout.planning"}


def get_called_method(node):
    return getattr(node.func, "attr", "") if isinstance(node, ast.Call) else ""


def is_prose_match(node):
    if isinstance(node, ast.Compare):
        operands = [node.left, *node.comparators]
    elif re.fullmatch(r"\w+swith|remove\w+fix|r?partition|r?split", get_called_method(node)):
        operands = node.args
    else:
        return False
    texts = (item.value for item in operands if isinstance(item, ast.Constant) and isinstance(item.value, str))
    is_in_error = isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn)
    is_in_error = is_in_error and re.search(r"(errors?|problem|message|reason)$", ast.unparse(operands[1]))
    return any(is_in_error or re.search(r"[a-z] | [a-z]", text) for text in texts)


def test_only_the_messages_of_other_programs_are_matched():
    assert list_modules_with(is_prose_match) <= {
        "_aws.client",
        "_aws.load_balancers",
        "_launch_templates.launchability",
        "_etcd.gateway",
        "_etcd.observe",
        "_rollout.runtime.executor",
        "_kubernetes.model",  # The kind in an owner key.
        "_rollout.model.rollback_record",  # The prefix of a stored key.
    }


def is_sleeping_loop(node):
    return isinstance(node, ast.While | ast.For) and "sleep" in map(get_called_method, ast.walk(node))


def test_polling_uses_wait_until():
    """In the other loops, a timeout is a normal result or does not exist, or a cancellation must be ignored."""
    assert list_modules_with(is_sleeping_loop) <= {
        "_common.waiting",
        "_common.progress",  # The cancellable sleep itself.
        "_aws.consistency",  # Delays between writes that belong together.
        "_rollout.runtime.cancellation",  # Retries after a cancellation.
        "_kubernetes.lease",  # A lock expires only if every read during the period succeeds.
        "_control_plane.recovery.lock",  # Likewise.
        "_control_plane.lease_renewer",
        "_kubernetes.informer",
        "_instance_groups.planning.node_labels",  # A fixed number of writes.
    }


def test_json_objects_have_one_alias():
    def is_json_alias(node):
        is_alias = isinstance(node, ast.Assign | ast.TypeAlias)
        return (
            is_alias
            and isinstance(node.value, ast.Subscript)
            and ast.unparse(node.value) in ("dict[str, Any]", "Mapping[str, Any]")
        )

    assert list_modules_with(is_json_alias) == {"_common.json_types"}


def list_identifiers(module):
    for node in ast.walk(TREES[module]):
        for attribute in ("id", "attr", "arg", "name"):
            if identifier := getattr(node, attribute, None):
                yield identifier, node.lineno


def test_only_backends_can_tell_kops_groups_from_plain_ones():
    """The other modules have no value to branch on: no kops state, rules or flag, and no backend class."""
    forbidden = {"kops", "kops_state", "kops_rules", "rules", "has_kops_groups"}
    forbidden |= {"KopsState", "KopsRules", "KopsBackend", "PlainBackend"}
    modules = [
        module
        for module in sorted(TREES)
        if module.startswith("_instance_groups.")
        and not module.startswith(("_instance_groups.backends.kops", "_instance_groups.backends.selection"))
    ]
    violations = [
        f"{module}:{line_number} uses {identifier}"
        for module in modules
        for identifier, line_number in list_identifiers(module)
        if identifier in forbidden and (module, identifier) != ("_instance_groups.backends.plain", "PlainBackend")
    ]
    assert modules
    assert not violations, "\n".join(violations)


def test_kops_is_detected_only_where_an_implementation_is_selected():
    allowed_modules = (
        "_instance_groups.backends.kops",
        "_instance_groups.backends.selection",
        "_control_plane.provisioners.kops",
        "_control_plane.provisioners.selection",
        "_rollout.planning.cluster_cache",  # It caches the values for those above.
        "_launch_templates.request",  # launch_config has no backends, and refuses whatever another tool owns.
    )
    violations = [
        f"{module}:{node.lineno}"
        for module, tree in sorted(TREES.items())
        if not module.startswith(allowed_modules)
        for node in ast.walk(tree)
        if (isinstance(node, ast.Compare) and ast.unparse(node.left) == "KOPS_GROUP_TAG")
        or (isinstance(node, ast.Attribute) and node.attr in ("kops_state", "has_kops_groups"))
    ]
    assert not violations, "\n".join(violations)


def test_engine_gets_the_rules_of_kops_only_through_its_requests():
    violations = [
        f"{module} imports {imported}"
        for module in sorted(TREES)
        if module.startswith("_rollout.") and module != "_rollout.planning.cluster_cache"
        for imported in list_imports(module)
        if imported.startswith("_kops.")
    ]
    assert not violations, "\n".join(violations)


def list_ansible_imports(tree):
    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and not node.level)
    return [(node.module, alias.name) for node in nodes if node.module.startswith("ansible.") for alias in node.names]


def test_launcher_packs_every_ansible_module_that_the_collection_imports():
    module_trees = {path.stem: ast.parse(path.read_text()) for path in (ROOT.parent / "modules").glob("*.py")}
    pairs = list_ansible_imports(module_trees["launcher"])
    packed = {module for module, _ in pairs} | {f"{module}.{name}" for module, name in pairs}
    required = {
        module for tree in (*TREES.values(), *module_trees.values()) for module, _ in list_ansible_imports(tree)
    }
    assert required <= packed
