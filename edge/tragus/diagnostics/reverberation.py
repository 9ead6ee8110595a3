"""The statistics of a room's reverberation, which reveal a pair's spacing and the delay between its channels.

A diffuse field has the coherence sinc(2 f T), where T is the largest TDOA. It is coherent while f T is under 0.15,
incoherent from about 0.3 up, and has no mean delay. Reverberation is such a field, and dominates wherever a band's
level is decaying. A bin is here one band of one block.
"""

import numpy as np

from tragus._support.kernel import Record, kernel
from tragus.diagnostics.correlation import DELAY_MARGIN, MAX_SKEW_S
from tragus.diagnostics.history import BAND_HZ, RING_BLOCK_COUNT, SPEECH_BANDS, WINDOW_BLOCK_COUNT, get_ring_index
from tragus.diagnostics.window import BASS_HZ
from tragus.dsp.covariance import IMAGINARY, LEFT, REAL, RIGHT

# Zones of frequency. A diffuse field should be coherent in the low zone, and incoherent in the middle and high ones.
_BASS, _LOW, _MIDDLE, _HIGH, _NO_ZONE = range(5)
_LOW_CYCLES = (0.06, 0.15)  # of f T
_MIDDLE_CYCLES = (0.33, 0.66)
_HIGH_HZ = (2_500, 6_500)
_MIN_HIGH_ZONE_TDOA_S = 500e-6  # for a smaller geometry, the high zone would be too near the middle one

# Per window with sound.
_BASS_DECAY = 0.87
_SPACING_DECAY = 0.997

_MIN_SNR = 6.0  # over the noise floor
_MAX_PEAK_RATIO = 0.5  # a decaying bin has fallen to this fraction of the preceding blocks' peak
_PEAK_BLOCK_COUNT = 4
_MAX_IMBALANCE = 4.0  # a larger power ratio between the channels comes from wind, handling or a head's shadow
_MAX_DISSIMILAR_COHERENCE = 0.5
_MAX_NARROW_FRACTION = 0.4
_MIN_SELF_NOISE_RATIO = 12.0
_MEAN_TO_MINIMUM = 2.0  # of stationary noise
_MAX_SILENCE_POWER = 1e-11
_8_BIT_NOISE_POWER = 2.0**-14 / 12
_MIN_DIFFUSE_INCOHERENCE = 0.03
_MAX_COHERENT_INCOHERENCE = 0.55  # independent noises, such as wind, are rarely under it

BAND_ENTRY = np.dtype(
    [
        ("zone", np.int64),
        ("min_cosine", float),  # of the largest phase difference that the geometry allows in the low zone
    ],
    align=True,
)


def make_band_table(max_tdoa_s: float) -> np.ndarray:
    """Return a BAND_ENTRY for each band. Only a large geometry has a high zone, and only a small one a low zone."""
    cycles = BAND_HZ * max_tdoa_s
    zones = np.full(len(BAND_HZ), _NO_ZONE)
    zones[cycles == cycles.clip(*_LOW_CYCLES)] = _LOW
    if max_tdoa_s >= _MIN_HIGH_ZONE_TDOA_S:
        zones[cycles == cycles.clip(*_MIDDLE_CYCLES)] = _MIDDLE
        zones[BAND_HZ.clip(*_HIGH_HZ) == BAND_HZ] = _HIGH
    zones[BAND_HZ == BASS_HZ] = _BASS
    table = np.zeros(len(BAND_HZ), BAND_ENTRY)
    table["zone"] = zones
    table["min_cosine"] = np.cos(2 * np.pi * BAND_HZ * (DELAY_MARGIN * max_tdoa_s + MAX_SKEW_S))
    return table


@kernel
def accumulate_reverberation(history: Record, table: np.ndarray, bass: Record, spacing: Record) -> None:
    """Add the window that has just ended to the BassSums record `bass` and the SpacingSums record `spacing`."""
    _decay_sums(bass, spacing)
    self_noise = _estimate_max_self_noise(history)
    # The high zone costs most, and serves only to detect a narrow spacing, which dissimilar channels rule out.
    may_be_narrow = spacing.dissimilar_count <= _MAX_NARROW_FRACTION * spacing.middle.count
    for band in range(len(table)):
        if table[band].zone < _HIGH or (table[band].zone == _HIGH and may_be_narrow):
            _accumulate_band(history, band, table[band], self_noise, bass, spacing)


@kernel
def _decay_sums(bass: Record, spacing: Record) -> None:
    bass.real *= _BASS_DECAY
    bass.imaginary *= _BASS_DECAY
    for sums in (spacing.bass, spacing.low, spacing.middle, spacing.high):
        sums.count *= _SPACING_DECAY
        sums.incoherence *= _SPACING_DECAY
    spacing.out_of_range_count *= _SPACING_DECAY
    spacing.dissimilar_count *= _SPACING_DECAY
    spacing.diffuse_count *= _SPACING_DECAY


@kernel
def _accumulate_band(
    history: Record, band: int, entry: Record, self_noise: float, bass: Record, spacing: Record
) -> None:
    zone = entry.zone
    min_residual = -1.0  # not found yet
    for age in range(WINDOW_BLOCK_COUNT):
        bands = history.bands[get_ring_index(history, age)]
        left = bands[LEFT, band]
        right = bands[RIGHT, band]
        if max(left, right) > _MAX_IMBALANCE * min(left, right):
            continue
        magnitude, real, imaginary = _compute_coherence(history, age, band)
        if zone == _MIDDLE and magnitude > _MIN_SELF_NOISE_RATIO * self_noise:
            spacing.dissimilar_count += real < _MAX_DISSIMILAR_COHERENCE
        if left < _MIN_SNR * history.floors[LEFT, band] or right < _MIN_SNR * history.floors[RIGHT, band]:
            continue
        incoherence = 1 - real**2 - imaginary**2
        if zone == _LOW and incoherence < _MAX_COHERENT_INCOHERENCE:
            spacing.out_of_range_count += real < entry.min_cosine * np.sqrt(1 - incoherence)
        if left + right > _MAX_PEAK_RATIO * _find_preceding_peak(history, age, band):
            continue

        sums = (spacing.bass, spacing.low, spacing.middle, spacing.high)[zone]
        sums.count += 1
        sums.incoherence += incoherence
        if zone == _BASS:
            bass.real += real
            bass.imaginary += imaginary
        elif zone == _HIGH:
            if min_residual < 0:
                min_residual = _find_min_residual(history, band)
            noise_incoherence = _MEAN_TO_MINIMUM * min_residual / magnitude
            spacing.diffuse_count += incoherence > noise_incoherence + _MIN_DIFFUSE_INCOHERENCE


@kernel
def _compute_coherence(history: Record, age: int, band: int) -> tuple[float, float, float]:
    """Return the geometric mean of a bin's two powers, and the real and imaginary parts of its coherence."""
    bands = history.bands[get_ring_index(history, age)]
    magnitude = np.sqrt(bands[LEFT, band] * bands[RIGHT, band])
    return magnitude, bands[REAL, band] / magnitude, bands[IMAGINARY, band] / magnitude


@kernel
def _estimate_max_self_noise(history: Record) -> float:
    """Return the lowest floor of any speech band, which bounds the microphones' nearly white self-noise."""
    min_floor = np.inf
    for band in range(*SPEECH_BANDS):
        min_floor = min(min_floor, max(history.floors[LEFT, band], history.floors[RIGHT, band]))
    return min_floor


@kernel
def _find_min_residual(history: Record, band: int) -> float:
    """Return the band's lowest incoherent power in the ring buffer, which bounds the self-noise."""
    if min(history.floors[LEFT, band], history.floors[RIGHT, band]) < _MAX_SILENCE_POWER:
        return _8_BIT_NOISE_POWER  # quantization noise is absent from digital silence
    min_residual = np.inf
    for age in range(RING_BLOCK_COUNT):
        magnitude, real, imaginary = _compute_coherence(history, age, band)
        min_residual = min(min_residual, magnitude * (1 - real**2 - imaginary**2))
    return max(min_residual, 0.0)


@kernel
def _find_preceding_peak(history: Record, age: int, band: int) -> float:
    peak = 0.0
    for earlier_age in range(age + 1, age + 1 + _PEAK_BLOCK_COUNT):
        bands = history.bands[get_ring_index(history, earlier_age)]
        peak = max(peak, bands[LEFT, band] + bands[RIGHT, band])
    return peak
