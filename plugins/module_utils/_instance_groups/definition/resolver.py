"""Applies a call's edit to a group's spec, and looks up the AWS resources that the result references."""

from dataclasses import replace
from functools import partial

from ..._aws import templates
from ..._common.errors import PreconditionError
from ..._common.json_types import Json
from ..._launch_templates.data import ROOT_VOLUME_FIELDS, has_root_mapping
from ..._launch_templates.launch_configurations import get_template_data
from ..._manifests.edit_scope import EditScope
from ..spec.edit import MIXED_POLICY_FIELD, SpecEdit, apply_edit, preserve_group_label
from ..spec.shorthands import expand_shorthands
from .backend import GroupBackend, Resolver
from .inheritance import select_source_group
from .resolved_spec import ResolvedSpec


def resolve_group_spec(backend: GroupBackend, name: str, edit: SpecEdit) -> tuple[ResolvedSpec, list[str]]:
    """Also return the errors of failed look-ups, so that the caller can still validate the other fields."""
    resolved, errors = _build_edited_spec(backend, name, edit), list[str]()
    resolved = replace(resolved, scope=backend.get_initial_scope(resolved))
    resolvers: list[Resolver] = [
        partial(_resolve_subnets, backend),
        partial(_resolve_image, backend),
        *backend.list_resolvers(),
        partial(_resolve_override_templates, backend),
    ]
    for resolver in resolvers:
        try:
            resolved = resolver(resolved)
        except PreconditionError as error:
            errors += error.errors
    return replace(resolved, scope=backend.get_final_scope(resolved)), errors


def _build_edited_spec(backend: GroupBackend, name: str, edit: SpecEdit) -> ResolvedSpec:
    if observed_group := backend.cluster.find_group(name):
        source_group = group = backend.cluster.get_baseline_group(observed_group)
        if group.launch.source.data is None and edit.template_data is None and edit.has_non_size_changes:
            raise PreconditionError(
                "The launch template or configuration has been deleted. Assign another one with launch_config."
            )
        source_spec = backend.read_spec_for_edit(group, edit)
        spec, scope = _apply_spec_edit(backend, source_spec, edit, is_new=False)
        return ResolvedSpec(name, group.asg_name, group, group, edit, source_spec, spec, scope, backend.apply_defaults)
    stored_spec = backend.read_stored_spec(name)
    desired_spec, _ = apply_edit(stored_spec or {}, edit.values, edit.replaced_fields)
    source_group = select_source_group(backend, desired_spec, edit)
    source_spec = backend.read_current_spec(source_group)
    base_spec = stored_spec or backend.build_inherited_spec(name, source_group, edit)
    spec, scope = _apply_spec_edit(backend, base_spec, edit, is_new=not stored_spec)
    spec = backend.apply_creation_defaults(spec, edit)
    asg_name = backend.build_asg_name(name, spec)
    return ResolvedSpec(name, asg_name, None, source_group, edit, source_spec, spec, scope, backend.apply_defaults)


def _apply_spec_edit(backend: GroupBackend, base_spec: Json, edit: SpecEdit, *, is_new: bool) -> tuple[Json, EditScope]:
    if edit.metadata is not None:
        values = backend.expand_manifest(base_spec, edit.values)
        return apply_edit(base_spec, values, frozenset(values))
    values = expand_shorthands(backend.cluster.catalog, base_spec, edit, is_new=is_new)
    if edit.template_data is None:
        values = preserve_group_label(values, base_spec)
    return apply_edit(base_spec, values, edit.replaced_fields)


def _resolve_subnets(backend: GroupBackend, resolved: ResolvedSpec) -> ResolvedSpec:
    if not resolved.scope.has_any_field("subnets"):
        return resolved
    if not (references := resolved.effective_spec.get("subnets")):
        raise PreconditionError("The group would have no subnet. Set subnets to at least one subnet or zone.")
    subnets = backend.resolve_subnets(resolved.source_group, references)
    current_names = resolved.source_spec.get("subnets", [])
    keeps_order = resolved.edit.metadata is None and sorted(current_names) == sorted(subnets)
    names = backend.sort_subnet_names(current_names if keeps_order else list(subnets))
    spec = resolved.spec | ({"subnets": names} if "subnets" in resolved.spec else {})
    return replace(resolved, spec=spec, subnets=subnets)


def _resolve_image(backend: GroupBackend, resolved: ResolvedSpec) -> ResolvedSpec:
    edit, source = resolved.edit, resolved.source_group.launch.source
    if edit.template_data is not None:
        return resolved
    data, reference = get_template_data(source), resolved.spec.get("image")
    is_in_scope = resolved.scope.has_any_field("image")
    if is_in_scope and not reference and edit.values.get("image", "") is None:
        raise PreconditionError("The group would have no image, as image is null. Set image, or omit it.")
    # A floating reference is resolved again only if the call gives it.
    is_requested = "image" in edit.values or bool(edit.images) or reference != resolved.source_spec.get("image")
    # The source group's spec may be ahead of its template.
    is_requested |= not resolved.group and str(reference).startswith("ami-")
    if reference and is_requested and is_in_scope and reference != data.get("ImageId"):
        image, spec_value = backend.resolve_image(reference)
        return replace(resolved, image=image, spec=resolved.spec | {"image": spec_value})
    resolved = replace(resolved, scope=resolved.scope.filter_fields(lambda name: name != "image"))
    if resolved.scope.has_any_field(*ROOT_VOLUME_FIELDS) and not has_root_mapping(data):
        return replace(resolved, image=backend.cluster.catalog.get_image(source.image or "ami-"))
    return resolved


def _resolve_override_templates(backend: GroupBackend, resolved: ResolvedSpec) -> ResolvedSpec:
    desired, current = (
        spec.get(MIXED_POLICY_FIELD, {}).get("launchTemplates", {}) for spec in (resolved.spec, resolved.source_spec)
    )
    template_ids = {}
    for name in {name for type_name, name in desired.items() if not resolved.group or current.get(type_name) != name}:
        if not (template := templates.find_template(backend.cluster.session.aws, name)):
            raise PreconditionError(
                f"There is no launch template {name}, which launch_templates names. Create it with launch_config first."
            )
        template_ids[name] = template["LaunchTemplateId"]
    return replace(resolved, template_ids=template_ids)
