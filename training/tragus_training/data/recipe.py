"""The schema of a training recipe. Field names are the keys of the TOML file and of a model's metadata."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from tragus._support.schema import read_toml
from tragus.errors import InputError, require
from tragus_training.scenes.conditions import Conditions

BUNDLED_RECIPE_DIRECTORY = Path(__file__).parent.with_name("recipes")


@dataclass(frozen=True)
class HeadGroup:
    """Array responses of one type, given by exactly one of `sofa`, `sphere_mm` and `pair_mm`."""

    weight: float = 1.0  # the group's relative frequency among the scenes
    count: int = 1  # of random variants per file, or per aperture range
    sofa: tuple[str, ...] = ()
    delay_at_45_us: float | None = None  # scale each measured head to this ITD at 45 degrees
    size_spread: float = 0.0  # the standard deviation of a further random scale factor
    sphere_mm: tuple[float, float] | None = None
    pair_mm: tuple[float, float] | None = None
    told_size: bool = False  # the front end gets each member's aperture, as from --pair-mm or --sphere-mm

    def __post_init__(self) -> None:
        type_count = sum(map(bool, (self.sofa, self.sphere_mm, self.pair_mm)))
        require(type_count == 1, "a group of heads needs exactly one of sofa, sphere_mm and pair_mm")
        require(0 < self.weight < math.inf, "weight must be a positive number")
        require(1 <= self.count <= 200, "count must be from 1 to 200")
        require(0 <= self.size_spread <= 0.2, "size_spread must be from 0 to 0.2")
        is_delay_valid = self.delay_at_45_us is None or 20 <= self.delay_at_45_us <= 1_000
        require(is_delay_valid, "delay_at_45_us must be from 20 to 1000")
        if range_mm := self.sphere_mm or self.pair_mm:
            is_range_valid = 10 <= range_mm[0] <= range_mm[1] <= 400
            require(is_range_valid, "sphere_mm or pair_mm must be a rising pair, [min, max], from 10 to 400")
        require(not (self.told_size and self.sofa), "told_size requires sphere_mm or pair_mm")


@dataclass(frozen=True)
class Split:
    """The training or the validation data. Each path is a file, a directory or a glob, under the data directory."""

    scenes: int
    heads: tuple[HeadGroup, ...]
    speech: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    noise: tuple[str, ...] = ()
    sounds: tuple[str, ...] = ()
    synthetic_speech: float = 0.0
    real_boards: float | None = None  # these two override the same keys of `Conditions`
    size_error: float | None = None

    def __post_init__(self) -> None:
        require(1 <= self.scenes <= 1_000_000, "scenes must be from 1 to 1000000")
        require(bool(self.heads), "heads must have at least one group")
        require(0 <= self.synthetic_speech <= 1, "synthetic_speech must be from 0 to 1")
        require(self.real_boards is None or 0 <= self.real_boards <= 1, "real_boards must be from 0 to 1")
        require(self.size_error is None or 0 <= self.size_error <= 0.2, "size_error must be from 0 to 0.2")

    @property
    def audio_patterns(self) -> dict[str, tuple[str, ...]]:
        """The audio paths, by recipe key."""
        return {"speech": self.speech, "words": self.words, "noise": self.noise, "sounds": self.sounds}

    @property
    def patterns(self) -> list[str]:
        """All audio and SOFA paths."""
        groups = [*self.audio_patterns.values(), *(group.sofa for group in self.heads)]
        return [pattern for group in groups for pattern in group]


@dataclass(frozen=True)
class Schedule:
    """The hyperparameters of the optimization."""

    epochs: int = 10
    batch_scenes: int = 6
    learning_rate: float = 2e-3
    entropy_lambda: float = 0.0  # equation 5 of Wu et al. (2020)
    start_from: str | None = None  # a bundled model's name, or an earlier run's directory
    learn_speech: bool = True  # false freezes the VAD
    learn_direction: bool = True  # false freezes the DOA branch
    fresh_scenes: float = 0.15  # the fraction that start from a zero recurrent state, as the daemon does
    weigher_scenes: int = 0  # for training the time-frequency mask first; 0 keeps the mask of `start_from`

    def __post_init__(self) -> None:
        require(self.epochs > 0 and self.batch_scenes > 0, "epochs and batch_scenes must be positive")
        is_mask_count_valid = not self.weigher_scenes or 20 <= self.weigher_scenes <= 10_000
        require(is_mask_count_valid, "weigher_scenes must be 0, or from 20 to 10000")
        require(0 < self.learning_rate < 1, "learning_rate must be between 0 and 1")
        require(0 <= self.entropy_lambda < 1, "entropy_lambda must be at least 0 and less than 1")
        require(0 <= self.fresh_scenes <= 1, "fresh_scenes must be from 0 to 1")
        require(self.learn_speech or self.learn_direction, "learn_speech and learn_direction are both false")


@dataclass(frozen=True)
class Recipe:
    """The full configuration of a training run."""

    name: str
    train: Split
    valid: Split
    description: str = ""  # of the device
    seed: int = 0
    conditions: Conditions = field(default_factory=Conditions)
    schedule: Schedule = field(default_factory=Schedule)

    def __post_init__(self) -> None:
        require(self.seed >= 0, "seed must not be negative")


def find_bundled_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLED_RECIPE_DIRECTORY.glob("*.toml"))}


def read_recipe(name_or_path: str) -> Recipe:
    bundled_paths = find_bundled_recipes()
    path = bundled_paths.get(name_or_path, Path(name_or_path))
    if not path.is_file():
        raise InputError(f"{name_or_path} is neither a recipe file nor one of {', '.join(bundled_paths)}")
    return read_toml(path, Recipe)
