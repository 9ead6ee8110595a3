"""A plot of the sources' directions against time, for a recording of any length."""

import re
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tragus._support.files import check_writable, replace_atomically
from tragus.errors import require
from tragus.estimate import Estimate

_MAX_ESTIMATE_COUNT = 20_000
_EXCLUSION_SPACING_DEG = 5  # between the rows of markers for excluded microphones
_SUFFIXES = (".png", ".svg", ".pdf")
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\ufffe\uffff]")  # they have no glyph, and XML forbids most


class TimelinePlot:
    """A plot whose memory is bounded, because it doubles its decimation stride whenever the buffer is full."""

    def __init__(self, path: Path, title: str) -> None:
        check_writable(path)
        require(path.suffix.lower() in _SUFFIXES, f"cannot draw {path}: its name must end in .png, .svg or .pdf")
        self._path = path
        self._title = _CONTROL_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", title)
        self._stride = 1
        self._estimates: list[Estimate] = []

    def add_estimates(self, estimates: list[Estimate]) -> None:
        self._estimates += [estimate for estimate in estimates if estimate.seq % self._stride == 0]
        if len(self._estimates) > _MAX_ESTIMATE_COUNT:
            self._stride *= 2
            self._estimates = self._estimates[::2]

    def save(self) -> None:
        """Write the file. With a yaw it shows bearings, so that a stationary talker is a horizontal line."""
        has_yaw = any(estimate.yaw_deg for estimate in self._estimates)
        points = [
            (estimate.t, source.bearing_deg if has_yaw else source.azimuth_deg, source.confidence)
            for estimate in self._estimates
            for source in estimate.sources
        ]
        times_s, angles_deg, confidences = np.reshape(points, (-1, 3)).T
        is_full_circle = has_yaw or any(estimate.full_circle for estimate in self._estimates)
        limit_deg = 180 if is_full_circle or (np.abs(angles_deg) > 90).any() else 90

        figure = Figure(figsize=(10, 4), layout="constrained")
        axes = figure.subplots()
        scatter = axes.scatter(times_s, angles_deg, c=confidences, s=12, vmin=0, vmax=1, cmap="viridis_r")
        self._draw_overlays(axes, has_yaw, limit_deg)
        axes.set(xlabel="time (s)", xlim=(0, self._estimates[-1].t if self._estimates else 1))
        axes.set(ylabel=f"{'bearing' if has_yaw else 'azimuth'} (degrees, left positive)")
        axes.set(ylim=(-limit_deg - 5, limit_deg + 5), yticks=np.linspace(-limit_deg, limit_deg, 7))
        axes.set_title(self._title, parse_math=False)
        axes.grid(alpha=0.3)
        figure.colorbar(scatter, label="confidence")
        with replace_atomically(self._path) as temporary_path:
            figure.savefig(temporary_path, dpi=110)

    def _draw_overlays(self, axes: Axes, has_yaw: bool, limit_deg: float) -> None:
        """Draw the yaw, the elevation, the own-voice activity and the excluded microphones, each only if present."""
        estimates = self._estimates
        if has_yaw:
            yaws = [(estimate.t, estimate.yaw_deg) for estimate in estimates]
            axes.plot(*np.transpose(yaws), ".", color="grey", markersize=2, label="yaw")
        elevations = [(each.t, each.elevation_deg) for each in estimates if each.elevation_deg is not None]
        if elevations:
            axes.plot(*np.transpose(elevations), "r_", markersize=4, label="elevation, up positive")
        own_voice_points = [(estimate.t, -limit_deg) for estimate in estimates if estimate.own_voice]
        if own_voice_points:
            axes.plot(*np.transpose(own_voice_points), "|", color="orange", label="own voice")
        for index in sorted({index for estimate in estimates for index in estimate.failed_channels}):
            height_deg = limit_deg - _EXCLUSION_SPACING_DEG * index
            points = [(estimate.t, height_deg) for estimate in estimates if index in estimate.failed_channels]
            axes.plot(*np.transpose(points), "x", markersize=3, label=f"without microphone {index}")
        if axes.lines:
            axes.legend()
