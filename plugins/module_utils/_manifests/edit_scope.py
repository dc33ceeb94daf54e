"""The fields of an instance group spec that a call may write."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class EditScope:
    """Maps each field that the call names to the keys that it names, or to None for the whole field."""

    keys_by_field: Mapping[str, frozenset[str] | None] = field(default_factory=dict)

    def has_any_field(self, *fields: str) -> bool:
        return any(name in self.keys_by_field for name in fields)

    def covers_whole_field(self, name: str) -> bool:
        return name in self.keys_by_field and self.keys_by_field[name] is None

    def covers_key(self, name: str, key: str) -> bool:
        return self.covers_whole_field(name) or key in (self.keys_by_field.get(name) or ())

    def include_fields(self, *fields: str) -> EditScope:
        return EditScope({**self.keys_by_field, **dict.fromkeys(fields)})

    def filter_fields(self, predicate: Callable[[str], bool]) -> EditScope:
        return EditScope({name: keys for name, keys in self.keys_by_field.items() if predicate(name)})
