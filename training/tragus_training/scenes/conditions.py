"""The distributions that scenes are sampled from: the `[conditions]` table of a recipe."""

import math
from dataclasses import dataclass, field

from tragus.errors import require
from tragus.framing import SAMPLE_RATE

SCENE_KINDS = ("conversation", "overlap", "walker", "turning", "words", "household", "nobody")
_RANGE_LIMITS = {"snr_db": (-30, 60), "rt60_s": (0.05, 3), "distance_m": (0.2, 10), "turn_s": (0.4, 8)}
_VALUE_LIMITS = {"scene_s": (4, 70), "size_error": (0, 0.2), "gain_mismatch_db": (0, 10)} | dict.fromkeys(
    ("diffuse_noise", "point_noise", "phase_mismatch", "off_plane", "on_table", "near_surface", "real_boards"), (0, 1)
)


@dataclass(frozen=True)
class Conditions:
    """The field names are recipe keys, which docs/training.md describes."""

    kinds: dict[str, float] = field(
        default_factory=lambda: {"conversation": 0.46, "overlap": 0.24, "walker": 0.14, "nobody": 0.16}
    )
    scene_s: float = 8.0
    snr_db: tuple[float, float] = (-5.0, 18.0)
    rt60_s: tuple[float, float] = (0.15, 1.0)
    distance_m: tuple[float, float] = (0.7, 3.0)
    turn_s: tuple[float, float] = (0.7, 2.6)
    diffuse_noise: float = 0.55  # probability of each noise type in a single-talker scene
    point_noise: float = 0.4
    gain_mismatch_db: float = 0.7  # standard deviation between the microphones
    phase_mismatch: float = 0.1  # relative standard deviation between their high-pass corner frequencies
    off_plane: float = 0.25  # probability of a talker above, below or behind
    on_table: float = 0.0  # probability of a surface directly under the microphones
    near_surface: float = 0.0  # probability of an enclosure, a screen or a wall within 35 cm
    real_boards: float = 0.0  # probability of aperture error, channel skew and mismatched ports
    size_error: float = 0.05  # relative standard deviation of that aperture error

    def __post_init__(self) -> None:
        require(self.kinds.keys() <= set(SCENE_KINDS), f"the kinds of scene are {', '.join(SCENE_KINDS)}")
        weights = self.kinds.values()
        are_weights_valid = all(0 <= weight < math.inf for weight in weights) and sum(weights) > 0
        require(are_weights_valid, f"kinds need non-negative weights with a positive sum, not {list(weights)}")
        for name, (minimum, maximum) in _RANGE_LIMITS.items():
            low, high = getattr(self, name)
            message = f"{name} must be a rising pair from {minimum} to {maximum}, not [{low:g}, {high:g}]"
            require(minimum <= low <= high <= maximum, message)
        for name, (lowest, highest) in _VALUE_LIMITS.items():
            value = getattr(self, name)
            require(lowest <= value <= highest, f"{name} must be from {lowest} to {highest}, not {value:g}")

    @property
    def sample_count(self) -> int:
        """The power of two nearest to `scene_s`, since a scene's noise is synthesized in one FFT."""
        return 2 ** round(math.log2(self.scene_s * SAMPLE_RATE))
