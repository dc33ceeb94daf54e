"""`make docs`: writes docs/reference and the roles' READMEs, from module documentation and argument specs."""

import json
import re
import subprocess
import sys
from pathlib import Path

from ansible_collections.nodeops.aws.plugins.plugin_utils import _playbooks

CHECKOUT = Path(__file__).parents[1]
NOTICE = "<!-- Written by `make docs`. Edit the source instead. -->"
PUBLIC_MODULES = (
    "instance_group",
    "instance_group_info",
    "instance_group_export",
    "image_info",
    "launch_config",
    "asg_rolling_update",
    "etcd_member",
    "etcd_info",
)


def render_pages():
    """Return the text of each page, by its path in the checkout."""
    command = [
        Path(sys.executable).with_name("ansible-doc"),
        "--json",
        *(f"nodeops.aws.{name}" for name in PUBLIC_MODULES),
    ]
    env = {"ANSIBLE_COLLECTIONS_PATH": str(CHECKOUT / ".cache" / "collections"), "LC_ALL": "C.UTF-8"}
    module_docs = json.loads(
        subprocess.run(command, env=env, input="", capture_output=True, text=True, check=True).stdout
    )
    blocks = {
        f"docs/reference/{name}.md": _render_module_page(name, module_docs[f"nodeops.aws.{name}"])
        for name in PUBLIC_MODULES
    }
    blocks["docs/reference/playbooks.md"] = _render_playbooks_page()
    blocks |= {f"roles/{role}/README.md": _render_role_page(role) for role in _playbooks.PLAYBOOKS}
    return {name: "\n\n".join([NOTICE, *parts]) + "\n" for name, parts in blocks.items()}


def _render_module_page(name, module):
    doc = module["doc"]
    yield f"# `nodeops.aws.{name}`"
    yield f"{doc['short_description']}."
    yield from map(_convert_markup, [*_ensure_list(doc["description"]), *doc.get("notes", ())])
    yield f"Requirements: {', '.join(doc['requirements'])}."
    for mode, attribute in doc["attributes"].items():
        yield f"`{mode}` ({attribute['support']}): {_convert_markup(attribute['description'])}"
    yield from ("## Options", _render_table(doc["options"]))
    yield from ("## Examples", f"```yaml\n{module['examples'].strip()}\n```")
    yield from ("## Returns", _render_table(module["return"]))


def _render_playbooks_page():
    yield "# Playbooks"
    yield (
        "Each playbook runs the role of the same name. To use a role directly, prefix each variable in its table with "
        "the role's name, as in `scale_min_size`. A playbook also forwards module options, which the role takes in "
        "`ROLE_options` and `ROLE_roll_options`. The pages for [`instance_group`](instance_group.md) and "
        "[`asg_rolling_update`](asg_rolling_update.md) describe those options."
    )
    yield f"All playbooks forward {_format_names(_playbooks.CONNECTION_VARIABLES)}."
    yield "`ignore_variables` lists [your own extra variables](../variables.md)."
    yield f"Playbooks that replace nodes forward the roll options: {_format_names(_playbooks.ROLLOUT_OPTIONS)}."
    for role, playbook in _playbooks.PLAYBOOKS.items():
        variables = _playbooks.get_playbook_variables(role)
        role_variables = {name: variables[name] for name in _playbooks.get_role_variables(role)}
        has_roll_options = _playbooks.ROLLOUT_OPTIONS.keys() <= {*playbook.options, *playbook.roll_options}
        documented_names = {
            *role_variables,
            *_playbooks.CONNECTION_VARIABLES,
            *(_playbooks.ROLLOUT_OPTIONS if has_roll_options else ()),
        }
        forwarded = ["the roll options"] * has_roll_options + [
            f"`{name}`" for name in variables if name not in documented_names
        ]
        yield from (f"## `{role}`", _render_summary(role), _render_table(role_variables))
        if forwarded:
            yield f"This playbook also forwards {', '.join(forwarded)}."


def _render_role_page(role):
    """Galaxy rejects a role that has no README."""
    yield from (f"# `nodeops.aws.{role}`", _render_summary(role))
    yield f"Its variables are in [the reference](../../docs/reference/playbooks.md#{role})."


def _render_summary(role):
    spec = _playbooks.read_argument_spec(role)
    return f"{spec['short_description']}. {_convert_markup(spec['description'])}"


def _format_names(names):
    return ", ".join(f"`{name}`" for name in names)


def _render_table(entries):
    return "\n".join(["| Name | Type | Description |", "| --- | --- | --- |", *_render_rows(entries)])


def _render_rows(entries, prefix=""):
    for name, entry in entries.items():
        type_name = " of ".join(entry[key] for key in ("type", "elements") if key in entry)
        notes = [
            _convert_markup(entry["description"]),
            entry.get("required") and "**Required.**",
            entry.get("choices") and f"Choices: {_format_names(entry['choices'])}.",
            entry.get("default") is not None and f"Default: `{json.dumps(entry['default'])}`.",
            entry.get("aliases") and f"Aliases: {_format_names(entry['aliases'])}.",
            entry.get("returned") not in (None, "success") and f"Returned: {_convert_markup(entry['returned'])}.",
        ]
        description = " ".join(filter(None, notes)).replace("|", "\\|")
        yield f"| `{prefix}{name}` | {type_name} | {description} |"
        yield from _render_rows(entry.get("suboptions") or entry.get("contains") or {}, f"{prefix}{name}.")


def _convert_markup(text):
    text = re.sub(rf"\bM\(nodeops\.aws\.({'|'.join(PUBLIC_MODULES)})\)", r"[`\1`](\1.md)", " ".join(_ensure_list(text)))
    return re.sub(r"\b(?:C|E|M|O|V|RV)\(([^)]*)\)", r"`\1`", text)


def _ensure_list(text):
    return [text] if isinstance(text, str) else text


if __name__ == "__main__":
    for path, page in render_pages().items():
        (CHECKOUT / path).write_text(page)
