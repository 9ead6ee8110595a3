"""An array of 2 to 8 microphones in free field, modelled as several pairs that share the bundled pair network."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from tragus.errors import InputError, require
from tragus.framing import MAX_MICROPHONE_COUNT
from tragus.geometry import SOUND_SPEED_M_S
from tragus.models.aperture import APERTURE_RANGES_MM, load_model_for_aperture
from tragus.models.description import Geometry, MicrophonePair
from tragus.models.tflite import Model, ModelInfo

_MIN_SPACING_MM, _MAX_SPACING_MM = APERTURE_RANGES_MM["pair"]
_SPACING_TOLERANCE_MM = 0.5  # rounded coordinates of a pair at a limit may fall just outside it
IDEAL_SPACING_MM = 120.0  # a wider pair is no more accurate, because its upper bands alias
_MIN_EXTENT_MM = 12.0  # a layout that is thinner along an axis measures nothing along it
_MIN_HORIZONTAL_COMPONENT = math.sin(math.radians(45))  # of the axis of a line, or of a vertical plane's normal
_MIN_PAIRS_PER_MICROPHONE = 3  # so that a majority of pairs can identify a faulty one


class Coverage(NamedTuple):
    """Which directions a set of pairs can tell apart.

    Attributes:
        is_full_circle: No azimuth has a mirror image.
        axis_deg: Otherwise the azimuth of the broadside, from -90 to 90, whose half of the circle is reported.
        has_elevation: The microphones are not in one plane, so they tell up from down.
        is_line: They are on one line, so they cannot tell elevation from azimuth.
    """

    is_full_circle: bool
    axis_deg: float = 0.0
    has_elevation: bool = False
    is_line: bool = False


@dataclass(frozen=True, eq=False)
class ArrayModel:
    """The layout of an array, with float (microphones, 3) `positions_mm`: x ahead, y left, z up."""

    positions_mm: np.ndarray

    @classmethod
    def from_positions(cls, positions_mm: Sequence[Sequence[float]]) -> "ArrayModel":
        """Validate a user's positions, each (x, y) or (x, y, z)."""
        try:
            rows = [[float(value) for value in position] for position in positions_mm]
        except (TypeError, ValueError) as error:
            raise InputError(f"mics_mm must be positions such as [[0, 29], [0, -29]], not {positions_mm!r}") from error
        count = len(rows)
        require(
            2 <= count <= MAX_MICROPHONE_COUNT, f"an array has 2 to {MAX_MICROPHONE_COUNT} microphones, not {count}"
        )
        for index, row in enumerate(rows):
            is_valid = len(row) in (2, 3) and all(map(math.isfinite, row))
            require(is_valid, f"the position of microphone {index} must be X,Y or X,Y,Z in millimetres, not {row}")
        model = cls(np.array([[*row, 0.0][:3] for row in rows]))
        model._check_layout()
        return model

    @property
    def channel_count(self) -> int:
        return len(self.positions_mm)

    @cached_property
    def info(self) -> ModelInfo:
        """The description of the first pair's model, with the whole array's name and maximum TDOA."""
        aperture_mm = max(map(self.measure_spacing_mm, self.pairs))
        description = f"an array of {self.channel_count} microphones, {aperture_mm:.0f} mm across"
        geometry = Geometry("pair", description, aperture_mm / 1e3 / SOUND_SPEED_M_S)
        return replace(self.load_pair_model(self.pairs[0]).info, name=f"array-{self.channel_count}", geometry=geometry)

    @cached_property
    def pairs(self) -> tuple[MicrophonePair, ...]:
        """The pairs whose covariances are computed, most informative first: at most two for each microphone."""
        ranked = self._rank_pairs(self._list_usable_pairs())
        selected = ranked[: self.channel_count]
        for pair in ranked[self.channel_count :]:
            min_degree = min(sum(channel in other for other in selected) for channel in pair)
            if min_degree < _MIN_PAIRS_PER_MICROPHONE and len(selected) < 2 * self.channel_count:
                selected.append(pair)
        return tuple(selected)

    @cached_property
    def coverage(self) -> Coverage:
        return self.find_coverage(self.pairs)

    def select_pairs(self, failed_channels: Collection[int] = ()) -> list[MicrophonePair]:
        """Return the pairs to run the network on: one for each working microphone, at most."""
        working = [pair for pair in self.pairs if not set(pair) & set(failed_channels)]
        return self._rank_pairs(working)[: self.channel_count - len(failed_channels)]

    def get_baseline_mm(self, pair: MicrophonePair) -> np.ndarray:
        """Return the vector from the right microphone to the left one."""
        return self.positions_mm[pair.left] - self.positions_mm[pair.right]

    def measure_spacing_mm(self, pair: MicrophonePair) -> float:
        return float(np.linalg.norm(self.get_baseline_mm(pair)))

    def load_pair_model(self, pair: MicrophonePair) -> Model:
        spacing_mm = min(max(self.measure_spacing_mm(pair), _MIN_SPACING_MM), _MAX_SPACING_MM)
        return load_model_for_aperture("pair", round(spacing_mm, 1))

    def find_coverage(self, pairs: Sequence[MicrophonePair]) -> Coverage:
        baselines_mm = np.array([self.get_baseline_mm(pair) for pair in pairs])
        _, axes = np.linalg.eigh(baselines_mm.T @ baselines_mm)
        normal, _, longest_axis = axes.T
        thickness_mm, width_mm, _ = np.abs(baselines_mm @ axes).max(axis=0)
        if width_mm < _MIN_EXTENT_MM:
            return Coverage(False, _find_broadside_deg(longest_axis[1], -longest_axis[0]), is_line=True)
        if thickness_mm >= _MIN_EXTENT_MM:
            return Coverage(True, has_elevation=True)
        if math.hypot(normal[0], normal[1]) > _MIN_HORIZONTAL_COMPONENT:  # as on a robot's face
            return Coverage(False, _find_broadside_deg(normal[0], normal[1]))
        return Coverage(True)

    def _list_usable_pairs(self) -> list[MicrophonePair]:
        pairs = [MicrophonePair(*indices) for indices in combinations(range(self.channel_count), 2)]
        min_mm = _MIN_SPACING_MM - _SPACING_TOLERANCE_MM
        max_mm = _MAX_SPACING_MM + _SPACING_TOLERANCE_MM
        return [pair for pair in pairs if min_mm <= self.measure_spacing_mm(pair) <= max_mm]

    def _rank_pairs(self, pairs: Sequence[MicrophonePair]) -> list[MicrophonePair]:
        """Order `pairs` greedily by the information that each adds, and prefer new axes and unused microphones."""
        ranked: list[MicrophonePair] = []
        information = np.eye(3) * _MIN_EXTENT_MM**2
        remaining = list(pairs)

        def limit_baseline_mm(pair: MicrophonePair) -> np.ndarray:
            return self.get_baseline_mm(pair) * min(1.0, IDEAL_SPACING_MM / self.measure_spacing_mm(pair))

        def score_pair(pair: MicrophonePair) -> float:
            baseline_mm = limit_baseline_mm(pair)
            information_gain = baseline_mm @ np.linalg.solve(information, baseline_mm)
            reuse_count = sum(len(set(pair) & set(other)) for other in ranked)
            parallel_count = sum(self._is_parallel(pair, other) for other in ranked)
            return round(information_gain / (2 + reuse_count) / (1 + 2 * parallel_count), 6)

        while remaining:
            best = max(remaining, key=score_pair)
            remaining.remove(best)
            ranked.append(best)
            information += np.outer(limit_baseline_mm(best), limit_baseline_mm(best))
        return ranked

    def _is_parallel(self, first: MicrophonePair, second: MicrophonePair) -> bool:
        product = abs(self.get_baseline_mm(first) @ self.get_baseline_mm(second))
        return bool(product > 0.98 * self.measure_spacing_mm(first) * self.measure_spacing_mm(second))

    def _check_layout(self) -> None:
        for left, right in combinations(range(self.channel_count), 2):
            is_distinct = not np.array_equal(self.positions_mm[left], self.positions_mm[right])
            require(is_distinct, f"microphones {left} and {right} have the same position; give each its own")
        paired_channels = {channel for pair in self._list_usable_pairs() for channel in pair}
        for channel in range(self.channel_count):
            require(
                channel in paired_channels,
                f"microphone {channel} has no other from {_MIN_SPACING_MM} to {_MAX_SPACING_MM} mm away, "
                "which is the range that Tragus serves; check that the positions are in millimetres",
            )
        x_mm, y_mm, _ = self.get_baseline_mm(self.pairs[0])
        is_steep = math.hypot(x_mm, y_mm) < _MIN_HORIZONTAL_COMPONENT * self.measure_spacing_mm(self.pairs[0])
        require(
            not (self.coverage.is_line and is_steep),
            "the microphones are in a line that is nearly vertical, so they cannot measure an azimuth; z is up",
        )


def _find_broadside_deg(x: float, y: float) -> float:
    """Return the azimuth of (x, y) or of its opposite, whichever faces forward. Straight sideways, it is the left."""
    azimuth_deg = round(math.degrees(math.atan2(y, x)), 6)
    return 90 - (90 - azimuth_deg) % 180
