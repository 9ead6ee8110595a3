"""The level of a block, which separates near talkers from distant ones, and speech from the VAD's hangover."""

import math

# Tuned on validation scenes.
_FLOOR_RISE_DB = 0.05  # per block
_PEAK_DECAY_DB = 0.5  # per block
_DYNAMIC_RANGE_DB = 25.0
_RAMP_FRACTION = 0.15  # of the range from the gap level to the peak
_MIN_WEIGHT = 0.05  # lets a much softer talker take over

# A talker's level, tuned on validation scenes. The two steps, per block, make it the 80th percentile.
_WARM_UP_BLOCK_COUNT = 8
_CREST_DB = 3.0  # of the warm-up's peak over that percentile
_TALKER_RISE_DB = 0.6
_TALKER_FALL_DB = 0.15


class ActivityWeightEstimator:
    """The weight of a block's measurement. Between words an estimator's output carries no new information.

    Attributes:
        floor_db: The noise floor.
        peak_db: The recent peak level.
    """

    def __init__(self) -> None:
        self.floor_db = math.inf
        self.peak_db = -math.inf

    def update_floor_and_peak(self, level_db: float) -> None:
        """Process the level of each block, with or without speech."""
        self.floor_db += _FLOOR_RISE_DB
        if level_db < self.floor_db:
            self.floor_db = level_db
        self.peak_db -= _PEAK_DECAY_DB
        if level_db > self.peak_db:
            self.peak_db = level_db

    def compute_weight(self, level_db: float) -> float:
        """Return nearly 0 at the noise floor or far below the recent peak, rising to 1."""
        gap_db = self.peak_db - _DYNAMIC_RANGE_DB
        if gap_db < self.floor_db:
            gap_db = self.floor_db
        ramp_db = _RAMP_FRACTION * (self.peak_db - gap_db)
        return 1.0 if level_db >= gap_db + ramp_db else max((level_db - gap_db) / ramp_db, _MIN_WEIGHT)


class TalkerLevel:
    """A running percentile of one talker's level, which a few blocks of a louder source hardly move.

    Attributes:
        level_db: The estimate, or NaN until a level is known.
    """

    def __init__(self) -> None:
        self.level_db = math.nan
        self._block_count = 0

    def update_level(self, level_db: float, is_only_source: bool) -> None:
        """Process a block. After the warm-up, a block that is shared with another source is left out."""
        if self._block_count < _WARM_UP_BLOCK_COUNT:
            self._block_count += 1
            if not level_db - _CREST_DB < self.level_db:
                self.level_db = level_db - _CREST_DB
        elif is_only_source:
            self.level_db += _TALKER_RISE_DB if level_db > self.level_db else -_TALKER_FALL_DB
