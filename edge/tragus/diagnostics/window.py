"""The measurements of one analysis window, which the kernels write as a record and Python reads as structs."""

import math

import numpy as np
from msgspec import Struct

BASS_HZ = 250


class Correlation(Struct, array_like=True, gc=False):
    """The peaks of a generalized cross-correlation, which is 1 for one clean source and about 0.1 by chance.

    Attributes:
        inside: The highest peak within the delays that the geometry allows.
        inside_delay_s: The delay of that peak, positive if the right channel is late.
        outside: The highest peak beyond those delays.
        outside_delay_s: The delay of that peak.
        trough: The depth of the minimum within the allowed delays.
        low_coherence: The mean real coherence at frequencies so low that it is near 1 for any direction.
    """

    inside: float
    inside_delay_s: float
    outside: float
    outside_delay_s: float
    trough: float
    low_coherence: float

    @property
    def peak(self) -> float:
        """The largest magnitude at any delay."""
        return max(self.inside, self.outside, self.trough)


class ChannelLevels(Struct, array_like=True, gc=False):
    """One channel's power spectral density, in dB relative to full-scale white noise.

    Attributes:
        level_db: The mean over the speech bands, which one band of hum hardly changes.
        floor_db: The same mean of the noise floor.
        min_floor_db: The lowest `floor_db` so far.
        rumble_db: The level from 30 to 95 Hz, where wind is strong and a voice is weak.
        vowel_db: The level from 125 to 1,125 Hz.
        vowel_floor_db: The noise floor there.
        active_band_count: The number of speech bands that are 10 dB above their noise floor.
        harmonicity: The periodicity of the active bins' fine structure, under 0.1 for noise and 0.3 for a vowel.
            It is left at 0 if the channels are correlated and about equally loud, where no decision needs it.
    """

    level_db: float
    floor_db: float
    min_floor_db: float
    rumble_db: float
    vowel_db: float
    vowel_floor_db: float
    active_band_count: float
    harmonicity: float


class BassSums(Struct, array_like=True, gc=False):
    """The leaky sum of the complex coherence at BASS_HZ, over the last two seconds' reverberant bins."""

    real: float
    imaginary: float

    @property
    def magnitude(self) -> float:
        """About the number of coherent bins in the sum."""
        return math.hypot(self.real, self.imaginary)

    @property
    def delay_s(self) -> float:
        """The reverberation's mean delay, positive if the right channel is late."""
        return -math.atan2(self.imaginary, self.real) / (2 * math.pi * BASS_HZ)


class ZoneSums(Struct, array_like=True, gc=False):
    """The number of a zone's reverberant bins, and their sum of 1 minus the magnitude-squared coherence."""

    count: float
    incoherence: float


class SpacingSums(Struct, array_like=True, gc=False):
    """Leaky sums over a minute's reverberant time-frequency bins, in the zones that reverberation.py defines.

    Attributes:
        out_of_range_count: The coherent bins of the low zone, reverberant or not, whose phase the geometry rules out.
        dissimilar_count: The bins of the middle zone, reverberant or not, that differ between the channels.
        diffuse_count: The bins of the high zone that are more incoherent than self-noise explains.
    """

    bass: ZoneSums
    low: ZoneSums
    middle: ZoneSums
    high: ZoneSums
    out_of_range_count: float
    dissimilar_count: float
    diffuse_count: float


class Window(Struct, array_like=True, gc=False):
    """One analysis window of 256 ms.

    Attributes:
        max_tdoa_s: The largest time difference of arrival that the geometry allows.
        correlation: Of this window.
        mean_correlation: Of the last second of sound, so chance peaks and aliases of a voice's pitch are lower.
        residual_db: The level of the weaker channel after subtracting the best multiple of the other.
    """

    max_tdoa_s: float
    correlation: Correlation
    mean_correlation: Correlation
    left: ChannelLevels
    right: ChannelLevels
    residual_db: float
    bass: BassSums
    spacing: SpacingSums


def _make_dtype(annotation: type) -> np.dtype:
    if annotation is float:
        return np.dtype(float)
    return np.dtype([(name, _make_dtype(field)) for name, field in annotation.__annotations__.items()], align=True)


WINDOW = _make_dtype(Window)
