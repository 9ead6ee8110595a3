"""The device's yaw over the course of a recording."""

from array import array
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tragus._support.files import format_path
from tragus._support.table import normalize_text, read_numeric_columns, read_table
from tragus.errors import InputError, require
from tragus.localizer import Localizer

_COLUMNS = {"t": ("t", "t_s", "time_s", "t_sec", "t_seconds"), "yaw_deg": ("yaw_deg",)}
_MISSING_VALUES = ("", "nan", "na", "n/a", "#n/a", "null", "none")
_MAX_FILE_SIZE = 2**27
_MIN_UNIX_TIME = 1e8  # three years, longer than any recording
_MAX_DURATION_RATIO = 100  # of the table to the recording; beyond it, t may be in milliseconds


@dataclass(frozen=True)
class YawTable:
    """Yaw readings in chronological order.

    Attributes:
        origin: The table's name in messages.
        t: Seconds from the start of the recording.
        yaw_deg: The yaw in the world frame, left positive, wrapped or not.
    """

    origin: str
    t: np.ndarray
    yaw_deg: np.ndarray

    def __post_init__(self) -> None:
        require(len(self.t) > 0, f"{self.origin} has no readings")
        is_finite = bool(np.isfinite(self.t).all() and np.isfinite(self.yaw_deg).all())
        is_sorted = is_finite and bool((np.diff(self.t) >= 0).all())
        require(is_sorted, f"{self.origin} needs finite values, in order of time")
        require(
            self.t[-1] < _MIN_UNIX_TIME,
            f"{self.origin} has t up to {self.t[-1]:.0f}, which looks like Unix time; t is seconds of the recording",
        )

    def check_time_range(self, duration_s: float) -> None:
        """Reject a table whose times have another origin or unit than a recording of `duration_s`."""
        first_s = self.t[0]
        last_s = self.t[-1]
        found = f"{self.origin} has t from {first_s:g} to {last_s:g}, but the recording lasts {duration_s:.1f} s"
        is_disjoint = first_s > duration_s or (len(self.t) > 1 and last_s < 0)
        require(not is_disjoint, f"{found}; t must count seconds from the recording's start")
        if len(self.t) > 2 and last_s > _MAX_DURATION_RATIO * duration_s:
            require(float(np.diff(self.t).mean()) < 1, f"{found}; t must be in seconds, not milliseconds")

    def report_interval(self, localizer: Localizer, after_s: float, until_s: float) -> None:
        """Report the readings in (`after_s`, `until_s`]. Call it before processing that interval's audio."""
        start, end = self.t.searchsorted((after_s, until_s), side="right")
        localizer.yaws(self.yaw_deg[start:end], self.t[start:end])


def read_yaw_table(path: Path) -> YawTable:
    """Read a CSV file with the columns `t` and `yaw_deg`, skipping rows without a yaw."""
    name = format_path(path)
    require(path.stat().st_size <= _MAX_FILE_SIZE, f"{name} is larger than 128 MiB; decimate it to 50 Hz")
    columns = read_numeric_columns(path, _COLUMNS)
    if columns and (np.diff(columns[0]) >= 0).all():
        return YawTable(name, *columns)
    times_s = array("d")
    yaws_deg = array("d")
    for row in read_table(path, _COLUMNS):
        if normalize_text(row.get_text("yaw_deg")) in _MISSING_VALUES:
            continue
        t = row.parse_number("t")
        if times_s and t < times_s[-1]:
            raise InputError(f"{row.location}: t goes back from {times_s[-1]:g} to {t:g}; sort the rows by time")
        times_s.append(t)
        yaws_deg.append(row.parse_number("yaw_deg"))
    return YawTable(name, np.array(times_s), np.array(yaws_deg))
