"""Strict conversion of settings to dataclasses."""

from collections.abc import Collection
from dataclasses import is_dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from tragus._support.files import format_path
from tragus.errors import InputError, require

T = TypeVar("T")
_MAX_FILE_SIZE = 2**20


def read_text(path: Path) -> str:
    """Read a small UTF-8 file, with or without a byte order mark."""
    require(path.stat().st_size <= _MAX_FILE_SIZE, f"{format_path(path)} is larger than 1 MiB; is it the right file?")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{format_path(path)} is not UTF-8 text; save it as UTF-8") from error


def read_toml(path: Path, schema: type[T]) -> T:
    """Read a TOML file into the dataclass `schema`."""
    import tomllib  # a model's metadata needs only `convert_table`

    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{format_path(path)} is not valid TOML: {error}") from error
    return convert_table(schema, table, format_path(path))


def convert_table(schema: type[T], table: Any, origin: str) -> T:
    """Validate every key and type of `table`, and convert it to `schema`. Errors start with `origin`."""
    try:
        _check_keys(schema, table, "", get_type_hints(schema))
        return msgspec.convert(table, schema)
    except (InputError, msgspec.ValidationError, UnicodeEncodeError) as error:
        raise InputError(f"{origin}: {str(error).replace('`$.', '`')}") from error


def _check_keys(annotation: Any, value: Any, prefix: str, top_level_keys: Collection[str]) -> None:
    """Reject an unknown key at any depth. Type errors are left to msgspec."""
    items = value if isinstance(value, list) else [value]
    tables = [item for item in items if isinstance(item, dict)]
    for schema, table in product(_find_dataclasses(annotation), tables):
        hints = get_type_hints(schema)
        for key, child in table.items():
            if key not in hints:
                is_misplaced = key in top_level_keys
                advice = "move it above the first [table]" if is_misplaced else _suggest_key(key, hints, prefix)
                raise InputError(f"unknown key {prefix}{key}; {advice}")
            _check_literal(hints[key], child, prefix + key)
            _check_keys(hints[key], child, f"{prefix}{key}.", top_level_keys)


def _check_literal(annotation: Any, value: Any, key: str) -> None:
    """Reject an invalid choice with the list of valid ones, which msgspec's error omits."""
    literals = [member for member in (annotation, *get_args(annotation)) if get_origin(member) is Literal]
    choices = [choice for literal in literals for choice in get_args(literal)]
    require(not choices or value in choices, f"{key} must be one of {', '.join(choices)}")


def _find_dataclasses(annotation: Any) -> list[Any]:
    """Return the dataclasses in an annotation such as `Serial | None`."""
    return [member for member in (annotation, *get_args(annotation)) if is_dataclass(member)]


def _suggest_key(key: str, hints: dict[str, Any], prefix: str) -> str:
    """Name the most similar key of this table or of a nested one."""
    import difflib  # only an error needs it

    dotted_keys = {name: name for name in hints}
    for name, annotation in hints.items():
        for schema in _find_dataclasses(annotation):
            for nested_key in get_type_hints(schema):
                dotted_keys.setdefault(nested_key, f"{name}.{nested_key}")
    if matches := difflib.get_close_matches(key.lower(), dotted_keys, n=1):
        return f"did you mean {prefix}{dotted_keys[matches[0]]}?"
    return f"the keys here are {', '.join(hints)}"
