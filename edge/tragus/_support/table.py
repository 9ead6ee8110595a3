"""CSV tables as people type them and spreadsheets save them."""

import csv
import math
import re
import unicodedata
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from tragus._support.files import format_path
from tragus.errors import InputError, require

_MAX_HEADER_LINE_NUMBER = 1_001
_MAX_HEADER_LENGTH = 65_536
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # excludes spreadsheet errors, such as #REF!
_NUMBER = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?)\s*(?:°|deg|degrees)?")
_GROUPED_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")

Columns = Mapping[str, Sequence[str]]  # for each key, the accepted column names in order of preference


class Row(NamedTuple):
    """One row, whose fields are accessed by the keys that `read_table` was given."""

    location: str  # the file and the line, for error messages
    fields: dict[str, str]  # by column name
    column_names: dict[str, str]  # by key
    decimal_marks: set[str]  # seen so far; shared by the rows of a table

    def has_value(self, key: str) -> bool:
        return key in self.column_names and bool(self.get_text(key))

    def get_text(self, key: str) -> str:
        return self.fields.get(self.column_names[key], "").strip()

    def get_column_name(self, key: str) -> str:
        return self.column_names[key]

    def parse_number(self, key: str) -> float:
        """Parse a finite number with a decimal point or a decimal comma."""
        text = self.get_text(key)
        match = _NUMBER.fullmatch(normalize_text(text))
        if not match or not math.isfinite(value := float(match[1].replace(",", "."))):
            raise InputError(f"{self.location}: {key} is {text[:40]!r}, which is not a number")
        marks = {".", ","}.intersection(match[1])
        if self.decimal_marks - marks and _GROUPED_THOUSANDS.fullmatch(match[1]):
            raise InputError(f"{self.location}: {text} is ambiguous; save the table without thousands separators")
        self.decimal_marks.update(marks)
        return value


def read_table(path: Path, columns: Columns, optional: Columns | None = None) -> Iterator[Row]:
    """Yield the rows of a UTF-8 table delimited by commas, semicolons or tabs.

    Column names match regardless of case and punctuation: `Yaw (°)` is `yaw_deg`. Lines above the header, empty rows
    and rows that start with # are skipped.
    """
    name = format_path(path)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            line_number, delimiter, header = _find_header(file, name, columns)
            column_names = _match_columns(header, {**columns, **(optional or {})}, f"{name}, line {line_number}")
            min_field_count = 1 + max(header.index(column_names[key]) for key in columns)
            decimal_marks: set[str] = set()
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
            for fields in reader:
                if not "".join(fields).strip() or _COMMENT.match(fields[0]):
                    continue
                location = f"{name}, line {line_number + reader.line_num}"
                if len(fields) < min_field_count or "".join(fields[len(header) :]).strip():
                    raise InputError(f"{location}: {len(fields)} cells where the table has {len(header)}")
                yield Row(location, dict(zip(header, fields, strict=False)), column_names, decimal_marks)
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 text; save it as CSV UTF-8") from error
    except csv.Error as error:
        raise InputError(f"{name} is not a CSV file ({error}); check its quotation marks") from error


def read_numeric_columns(path: Path, columns: Columns) -> list[np.ndarray] | None:
    """Read a table of only finite, plain numbers much faster than `read_table`. Return None for any other table."""
    with suppress(ValueError, csv.Error), path.open(encoding="utf-8-sig") as file:
        _, delimiter, header = _find_header(file, "", columns)
        with warnings.catch_warnings(action="ignore"):  # about a table without rows
            values = np.loadtxt(file, delimiter=delimiter, comments=None, ndmin=2)
        if values.shape[1] == len(header) and np.isfinite(values).all():
            return [values[:, header.index(name)].copy() for name in _match_columns(header, columns, "").values()]
    return None


def normalize_text(text: str) -> str:
    """Convert to lower case, with ASCII in place of full-width digits and typographic minus signs."""
    text = unicodedata.normalize("NFKC", text).strip().lower()
    return text.replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")


def _find_header(file: TextIO, name: str, columns: Columns) -> tuple[int, str, list[str]]:
    """Consume lines up to the first that names all `columns`, and return its number, delimiter and normalized names."""
    for line_number, line in enumerate(islice(file, _MAX_HEADER_LINE_NUMBER), 1):
        for delimiter in ",;\t":
            fields = next(csv.reader([line[:_MAX_HEADER_LENGTH]], delimiter=delimiter, skipinitialspace=True))
            header = list(map(_normalize_column_name, fields))
            if all(set(accepted) & set(header) for accepted in columns.values()):
                return line_number, delimiter, header
    raise InputError(f"{name} needs a row of titles above its values, with the columns {' and '.join(columns)}")


def _normalize_column_name(field: str) -> str:
    words = re.findall(r"[^\W_]+", re.sub(r"°|degrees?", " deg ", normalize_text(field)))
    return "_".join(words)


def _match_columns(header: list[str], columns: Columns, location: str) -> dict[str, str]:
    """Return the preferred column name in `header` for each key that has one."""
    column_names = {}
    for key, accepted in columns.items():
        if name := next(filter(header.__contains__, accepted), None):
            require(header.count(name) == 1, f"{location}: two columns are titled {name}; rename one")
            column_names[key] = name
    return column_names
