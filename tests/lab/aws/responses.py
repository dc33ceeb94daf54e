"""Paging, filters and tags, as AWS's services share them."""

import re
from datetime import UTC, datetime

from ..calls import ApiError

ACCOUNT = "123456789012"
REGION = "us-east-1"


def get_current_time():
    return datetime.now(UTC)


def format_arn(service, resource):
    return f"arn:aws:{service}:{REGION}:{ACCOUNT}:{resource}"


def build_validation_error(message):
    return ApiError("ValidationError", message)


def format_tags(tags):
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def parse_tags(tags):
    return {tag["Key"]: tag.get("Value", "") for tag in tags}


def get_specified_tags(specifications, resource_type):
    matching = [entry for entry in specifications if entry["ResourceType"] == resource_type]
    return parse_tags(tag for entry in matching for tag in entry.get("Tags", []))


def check_tags(tags, existing, code, limit_code):
    for key, value in tags.items():
        if not 0 < len(key) <= 128:
            raise ApiError(code, "Tag key exceeds the maximum length of 128 characters, or is empty")
        if len(value) > 256:
            raise ApiError(code, "Tag value exceeds the maximum length of 256 characters")
        if key.startswith("aws:"):
            raise ApiError(code, "Tag keys starting with 'aws:' are reserved for internal use")
    if sum(not key.startswith("aws:") for key in {*existing, *tags}) > 50:
        raise ApiError(limit_code, "The maximum number of Tags for a resource has been reached.")


def paginate_items(key, items, default, maximum, NextToken=None, MaxRecords=None, MaxResults=None, *, render=None):
    size = MaxRecords or MaxResults or default
    if size > maximum:
        code = "ValidationError" if MaxRecords else "InvalidParameterValue"
        raise ApiError(code, f"Value '{size}' for the page size must be less than or equal to {maximum}")
    start = int(NextToken or 0)
    page = items[start : start + size]
    reply = {key: [render(item) for item in page] if render else page}
    if start + size < len(items):
        reply["NextToken"] = str(start + size)
    return reply


def filter_items(items, filters, fields, tags=lambda item: parse_tags(item.get("Tags", [])), wildcards=True):
    """`fields` maps each filter name that the operation knows to a key or a function of the item."""
    items = list(items)
    for entry in filters:
        get_values = _get_filter_accessor(entry["Name"], fields, tags)
        pattern = "|".join(map(re.escape, entry.get("Values", [])))
        if wildcards:
            pattern = pattern.replace(r"\*", ".*").replace(r"\?", ".")
        matches = re.compile(pattern).fullmatch
        items = [item for item in items if any(value is not None and matches(value) for value in get_values(item))]
    return items


def _get_filter_accessor(name, fields, tags):
    if name in fields:
        field = fields[name]
        return lambda item: _ensure_list(field(item) if callable(field) else item.get(field))
    if name.startswith("tag:"):
        return lambda item: [tags(item).get(name[4:])]
    if name == "tag-key":
        return tags
    if name == "tag-value":
        return lambda item: tags(item).values()
    raise ApiError("InvalidParameterValue", f"The filter '{name}' is invalid")


def _ensure_list(value):
    return value if isinstance(value, list) else [value]


def select_by_id(table, ids, code, noun):
    """EC2 fails the whole call on one unknown id."""
    if missing := [name for name in ids if name not in table]:
        raise ApiError(code, f"The {noun} '{', '.join(missing)}' does not exist")
    return [table[name] for name in ids] if ids else list(table.values())
