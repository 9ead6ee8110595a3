"""The direction labels of a directory of recordings, from its CSV file or else from the file names.

docs/recordings.md lists every accepted form. Any other form is an error.
"""

import logging
import math
import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tragus._support.files import format_path
from tragus._support.table import Row, normalize_text, read_table
from tragus.errors import InputError, require
from tragus.geometry import wrap_deg
from tragus_training.data.corpus import AUDIO_SUFFIXES

log = logging.getLogger(__name__)

_COLUMNS = {
    "file": ("file", "filename", "file_name", "path", "recording"),
    "azimuth_deg": ("azimuth_deg", "az_deg", "azimuth", "az", "angle_deg", "angle"),
}
_OPTIONAL_COLUMNS = {"elevation_deg": ("elevation_deg",), "t": ("t", "t_s")}
_MAX_TABLE_BYTES = 16 * 2**20
_MAX_TIME_S = 86_400  # a larger value is a wall-clock timestamp
_MAX_NAMES_PER_LINE = 8

_MAGNITUDE = r"\d{1,3}(?:\.\d+)?"
_SUFFIX = r"(?:deg)?(?:_take\d+)?"
_NAME_PATTERNS = (
    re.compile(rf"(?:az_)?(?P<angle>[+-]?{_MAGNITUDE}){_SUFFIX}"),  # -30, +45deg_take2, az_330
    re.compile(rf"(?P<side>left|right)_(?P<angle>{_MAGNITUDE}){_SUFFIX}"),  # left_60
)
_NAMING_ADVICE = "name it like -30.wav, +45deg_take2.wav, az_330.flac or left_60.wav, or list it in a CSV file"


@dataclass(frozen=True)
class Label:
    """The talker's direction in one recording: constant, or a trajectory of waypoints."""

    azimuths_deg: tuple[float, ...]  # left positive, from -180 to 180
    elevations_deg: tuple[float, ...] | None = None  # up positive; only a table gives them
    times_s: tuple[float, ...] = (0.0,)  # strictly increasing, one per waypoint

    @property
    def is_moving(self) -> bool:
        return len(self.times_s) > 1

    def interpolate_directions(self, times_s: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the azimuths and any elevations in degrees at `times_s`, following the shorter arc."""
        azimuths_deg = wrap_deg(np.interp(times_s, self.times_s, np.unwrap(self.azimuths_deg, period=360)))
        if self.elevations_deg is None:
            return azimuths_deg, None
        return azimuths_deg, np.interp(times_s, self.times_s, self.elevations_deg)

    def __str__(self) -> str:
        if self.is_moving:
            return f"{self.azimuths_deg[0]:+g} to {self.azimuths_deg[-1]:+g} at {self.times_s[-1]:g} s"
        elevation = "" if self.elevations_deg is None else f", {self.elevations_deg[0]:+g} up"
        return f"{self.azimuths_deg[0]:+g}{elevation}"


def read_static_azimuths(directory: Path) -> dict[Path, float]:
    """Return each recording's azimuth in degrees, rejecting a moving talker and a rotating device."""
    labels = read_direction_labels(directory)
    for path, label in labels.items():
        require(not label.is_moving, f"the talker in {path} moves, and this command needs one azimuth per recording")
        is_rotating = get_yaw_table_path(path).exists()
        require(not is_rotating, f"{path} has a yaw table, and this command needs a stationary device")
    return {path: label.azimuths_deg[0] for path, label in labels.items()}


def read_direction_labels(directory: Path) -> dict[Path, Label]:
    """Return and log each recording's label."""
    require(directory.is_dir(), f"{directory} is not a directory")
    paths = sorted(path for path in directory.iterdir() if not path.name.startswith((".", "~")))
    audio_paths = [path for path in paths if path.suffix.lower() in AUDIO_SUFFIXES]
    yaw_table_paths = set(map(get_yaw_table_path, audio_paths))
    table_paths = [path for path in paths if path.suffix.lower() == ".csv" and path not in yaw_table_paths]
    require(len(table_paths) <= 1, f"{directory} has several CSV files ({_format_names(table_paths)}); keep one")

    labels = _read_label_table(table_paths[0]) if table_paths else _parse_file_names(audio_paths)
    require(bool(labels), f"{table_paths[0] if table_paths else directory} has no recordings")
    _log_labels(labels, table_paths[0].name if table_paths else "the file names")
    if unlisted_paths := [path for path in audio_paths if path not in labels]:
        log.warning("not in the table, and left out: %s", _format_names(unlisted_paths))
    return labels


def get_yaw_table_path(recording_path: Path) -> Path:
    return recording_path.with_suffix(".yaw.csv")


def parse_azimuth_from_name(path: Path) -> float:
    """Return the azimuth in degrees that the stem of `path` encodes."""
    for pattern in _NAME_PATTERNS:
        if match := pattern.fullmatch(normalize_text(path.stem)):
            angle_deg = float(match["angle"])
            is_right = match.groupdict().get("side") == "right"
            return _normalize_azimuth_deg(-angle_deg if is_right else angle_deg, str(path))
    raise InputError(f"cannot parse an azimuth from the name {path.name}; {_NAMING_ADVICE}")


def _parse_file_names(paths: list[Path]) -> dict[Path, Label]:
    """Label `paths` by name, rejecting a recorder's sequence numbers: 001, or 7 beside 8."""
    paths_by_number = {int(path.stem): path for path in paths if path.stem.isdecimal()}
    for number, path in paths_by_number.items():
        if number + 1 in paths_by_number or path.stem != str(number):
            raise InputError(f"{path.name} looks like a sequence number, not an azimuth; {_NAMING_ADVICE}")
    return {path: Label((parse_azimuth_from_name(path),)) for path in paths}


def _read_label_table(table_path: Path) -> dict[Path, Label]:
    require(table_path.stat().st_size <= _MAX_TABLE_BYTES, f"{table_path} is larger than 16 MiB; is it the right file?")
    rows = list(read_table(table_path, _COLUMNS, _OPTIONAL_COLUMNS))
    if _is_probably_radians(rows):
        raise InputError(f"{table_path} may be in radians; give degrees, in a column named azimuth_deg")
    rows_by_name: dict[str, list[Row]] = {}
    for row in rows:
        require(bool(row.get_text("file")), f"{row.location}: no file is named; remove the row, or begin it with #")
        rows_by_name.setdefault(os.path.normpath(row.get_text("file").replace("\\", "/")), []).append(row)

    labels = {}
    for name, recording_rows in rows_by_name.items():
        path = table_path.parent / name
        if not os.path.isfile(path):  # noqa: PTH113, as pathlib raises for a name that is too long
            raise InputError(f"{recording_rows[0].location}: there is no file {name!r} in {table_path.parent}")
        labels[path] = _parse_label(recording_rows)
    return labels


def _parse_label(rows: list[Row]) -> Label:
    """Parse all rows of one recording. Their times are read only if the direction changes."""
    azimuths_deg = tuple(_normalize_azimuth_deg(row.parse_number("azimuth_deg"), row.location) for row in rows)
    elevations_deg = _parse_elevations_deg(rows)
    if len(set(azimuths_deg)) == 1 and len(set(elevations_deg or ())) <= 1:
        return Label(azimuths_deg[:1], elevations_deg and elevations_deg[:1])
    return Label(azimuths_deg, elevations_deg, _parse_times_s(rows))


def _parse_times_s(rows: list[Row]) -> tuple[float, ...]:
    times_s: list[float] = []
    for row in rows:
        if not row.has_value("t"):
            raise InputError(
                f"{row.location}: {row.get_text('file')} is listed at two angles; for a moving talker, give t"
            )
        time_s = row.parse_number("t")
        require(0 <= time_s <= _MAX_TIME_S, f"{row.location}: t is {time_s:g}; give seconds from the recording's start")
        require(
            not times_s or time_s > times_s[-1], f"{row.location}: t must be later than in the recording's row above"
        )
        times_s.append(time_s)
    return tuple(times_s)


def _is_probably_radians(rows: list[Row]) -> bool:
    """Return whether the header names no unit, and the angles are within 2 pi and not all integers."""
    if not rows or rows[0].get_column_name("azimuth_deg").endswith("_deg"):
        return False
    angles = [row.parse_number("azimuth_deg") for row in rows]
    return max(map(abs, angles)) <= math.tau + 0.1 and not all(angle.is_integer() for angle in angles)


def _normalize_azimuth_deg(angle_deg: float, location: str) -> float:
    require(abs(angle_deg) <= 360, f"{location}: {angle_deg:g} is not an angle from -360 to 360 degrees")
    return wrap_deg(angle_deg)


def _parse_elevations_deg(rows: list[Row]) -> tuple[float, ...] | None:
    """Return the elevations, or None. An invalid field is only a warning, since only a 3-D model needs them."""
    if not any(row.has_value("elevation_deg") for row in rows):
        return None
    try:
        return tuple(map(_parse_elevation_deg, rows))
    except InputError as error:
        log.warning("%s; %s has no elevation", error, rows[0].get_text("file"))
        return None


def _parse_elevation_deg(row: Row) -> float:
    require(row.has_value("elevation_deg"), f"{row.location}: elevation_deg is empty")
    elevation_deg = row.parse_number("elevation_deg")
    require(abs(elevation_deg) <= 90, f"{row.location}: {elevation_deg:g} is not an elevation from -90 to 90 degrees")
    return elevation_deg


def _log_labels(labels: dict[Path, Label], origin: str) -> None:
    paths_by_label: dict[Label, list[Path]] = {}
    for path in sorted(labels, key=lambda path: labels[path].azimuths_deg):
        paths_by_label.setdefault(labels[path], []).append(path)
    lines = [f"  {label!s:>7}  {_format_names(paths)}" for label, paths in paths_by_label.items()]
    log.info("azimuths in degrees, left positive, from %s:\n%s", format_path(origin), "\n".join(lines))


def _format_names(paths: list[Path]) -> str:
    names = ", ".join(format_path(path.name) for path in paths[:_MAX_NAMES_PER_LINE])
    return names if len(paths) <= _MAX_NAMES_PER_LINE else f"{names} and {len(paths) - _MAX_NAMES_PER_LINE} more"
