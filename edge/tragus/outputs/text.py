"""Estimates as lines of text: a human-readable table, JSON Lines or CSV."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from msgspec import UNSET, UnsetType, json

from tragus.errors import require
from tragus.estimate import Estimate, Source, State
from tragus.outputs.columns import EstimateRow, flatten_estimate

_DIAL_WIDTH = 37
_DIAL_MARKERS = "#o"  # for the first and the second source
_ELEVATION_INDEX = EstimateRow._fields.index("elevation_deg")
_FORMULA_PREFIXES = "=+-@\t\r "


class DaemonFields(NamedTuple):
    """The fields that only the daemon's messages have."""

    time: float | UnsetType
    faults: Mapping[State, int] | UnsetType


NO_DAEMON_FIELDS = DaemonFields(UNSET, UNSET)


@dataclass(frozen=True)
class TextFormatter(ABC):
    """A formatter for the estimates of one recording.

    Attributes:
        name: The recording's path, or None if it is the only input.
        spatial: Whether the geometry measures elevations.
        full_circle: Whether azimuths can exceed 90 degrees to either side.
        grid_deg: The azimuths of `Estimate.probabilities`; empty without them.
        has_array: Whether the geometry is an array or has rear microphones, so that microphones can be excluded.
    """

    name: str | None
    spatial: bool
    full_circle: bool
    grid_deg: tuple[float, ...]
    has_array: bool = False

    @property
    def _optional_columns(self) -> tuple[object, ...]:
        return self.spatial, self.has_array, self.grid_deg

    @abstractmethod
    def format_header(self, previous: "TextFormatter | None") -> str:
        """Return the text above the first line. `previous` is the formatter of the preceding recording."""

    @abstractmethod
    def format_lines(self, estimates: list[Estimate], daemon_fields: DaemonFields) -> str:
        """Return one line for each estimate."""


class TableFormatter(TextFormatter):
    """A table with a text dial and the angles."""

    def format_header(self, previous: TextFormatter | None) -> str:
        title = f"\n{self.name!r}\n" if self.name else ""
        limit = " 180" if self.full_circle else ""
        dial = f"{'left' + limit:16}ahead{'right' + limit:>16}"
        elevation = " elevation" if self.spatial else ""
        return f"{title}{'t (s)':>9}  {dial}  azimuth{elevation} confidence   id\n"

    def format_lines(self, estimates: list[Estimate], daemon_fields: DaemonFields) -> str:
        return "".join(map(self._format_line, estimates))

    def _format_line(self, estimate: Estimate) -> str:
        sources = "".join(map(self._format_source, estimate.sources))
        state = "" if estimate.state is State.LISTENING else f"  {estimate.state}"
        own_voice = "  own voice" if estimate.own_voice else ""
        exclusions = f"  without microphone {_join_failed_channels(estimate)}" if estimate.failed_channels else ""
        return f"{estimate.t:9.3f}  {self._format_dial(estimate)}{sources}{state}{own_voice}{exclusions}\n"

    def _format_dial(self, estimate: Estimate) -> str:
        center_index = _DIAL_WIDTH // 2
        limit_deg = 180 if self.full_circle else 90
        dial = ["."] * _DIAL_WIDTH
        dial[center_index] = ":"
        for source, marker in zip(estimate.sources, _DIAL_MARKERS, strict=False):
            fraction = max(-1, min(1, source.azimuth_deg / limit_deg))
            dial[center_index - round(fraction * center_index)] = marker
        return "".join(dial)

    def _format_source(self, source: Source) -> str:
        elevation = f" {source.elevation_deg:9.1f}" if self.spatial else ""
        return f"{source.azimuth_deg:9.1f}{elevation} {source.confidence:10.2f} {source.id:4}"


class JsonLinesFormatter(TextFormatter):
    """The daemon's JSON messages, one per line."""

    def format_header(self, previous: TextFormatter | None) -> str:
        return ""

    def format_lines(self, estimates: list[Estimate], daemon_fields: DaemonFields) -> str:
        time, faults = daemon_fields
        file = self.name or UNSET
        messages = [estimate.to_json(time, faults, file) for estimate in estimates]
        messages.append(b"")
        return b"\n".join(messages).decode()


class CsvFormatter(TextFormatter):
    """One `EstimateRow` per line. `file` follows the elevation; `failed_channels` and the probabilities come last."""

    def format_header(self, previous: TextFormatter | None) -> str:
        if previous is None:
            probability_columns = [f"p{azimuth_deg:+g}" for azimuth_deg in self.grid_deg]
            return self._join_fields([*EstimateRow._fields, *probability_columns], "file", "failed_channels")
        has_same_columns = previous._optional_columns == self._optional_columns
        require(has_same_columns, f"{self.name} has other CSV columns than the preceding input; replay it separately")
        return ""

    def format_lines(self, estimates: list[Estimate], daemon_fields: DaemonFields) -> str:
        return "".join(map(self._format_line, estimates))

    def _format_line(self, estimate: Estimate) -> str:
        probabilities = estimate.probabilities or (None,) * len(self.grid_deg)
        # Going through JSON spells numbers and booleans exactly as the message does.
        json_array = json.encode(flatten_estimate(estimate) + probabilities).decode()
        fields = json_array[1:-1].replace("null", "").replace('"', "").split(",")
        return self._join_fields(fields, self._file_field, _join_failed_channels(estimate) if self.has_array else "")

    def _join_fields(self, fields: list[str], file_field: str, failed_channels_field: str) -> str:
        if self.has_array:
            fields.insert(len(EstimateRow._fields), failed_channels_field)
        if self.name:
            fields.insert(_ELEVATION_INDEX + 1, file_field)
        if not self.spatial:
            del fields[_ELEVATION_INDEX]
        return ",".join(fields) + "\n"

    @cached_property
    def _file_field(self) -> str:
        return quote_csv_path(self.name) if self.name else ""


def _join_failed_channels(estimate: Estimate) -> str:
    return " ".join(map(str, estimate.failed_channels))


def quote_csv_path(path: str) -> str:
    """Quote `path` as a CSV field. A spreadsheet evaluates -30.wav as a formula, so that becomes ./-30.wav."""
    safe_path = f"./{path}" if path[0] in _FORMULA_PREFIXES else path
    escaped_path = safe_path.replace('"', '""')
    return f'"{escaped_path}"'


FORMATS: dict[str, type[TextFormatter]] = {"table": TableFormatter, "jsonl": JsonLinesFormatter, "csv": CsvFormatter}
