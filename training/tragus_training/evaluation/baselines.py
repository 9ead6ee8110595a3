"""The GCC-PHAT and SRP-PHAT baselines.

Both sum the phase-transformed cross-spectrum over a causal window, and pick the best-matching steering vector.
GCC-PHAT steers one pair with pure delays. SRP-PHAT steers every pair with the array's responses, and may weight each
time-frequency bin. Neither has a VAD, so each reports one source in every block.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, product
from typing import ClassVar

import numpy as np
from scipy import fft, ndimage, signal

from tragus.dsp.float_stft import compute_float_stft
from tragus.framing import FRAME_SIZE, HOP_S, HOP_SIZE, SAMPLE_RATE
from tragus.geometry import to_unit_vectors
from tragus.models.array import Coverage
from tragus_training.acoustics.array_response import ArrayResponse, fit_itd_curve_s
from tragus_training.evaluation.scoring import predict_single_source
from tragus_training.evaluation.trials import Trial

GCC_PHAT = "GCC-PHAT"
SRP_PHAT = "SRP-PHAT"
SRP_PHAT_KEMAR = "SRP-PHAT with KEMAR"  # generic HRIRs, as for an unmeasured head

_FREQUENCIES_HZ = np.fft.rfftfreq(FRAME_SIZE, 1 / SAMPLE_RATE)
_WINDOW = np.hanning(FRAME_SIZE).astype(np.float32)
_EPSILON = np.float32(1e-20)

_WINDOWS_S = (0.192, 0.32, 0.512, 0.768)
_BANDS_HZ = ((100, 8_000), (100, 4_000), (500, 8_000))
_WEIGHTINGS = ("none", "SNR", "SNR and onsets")

_POWER_SMOOTHING = 0.8  # per frame
_MINIMUM_WINDOW_FRAMES = 95  # 1.5 s
_MINIMUM_BIAS = 3.0  # the ratio of the noise power to the minimum of the smoothed power
_ONSET_RATIO = 1.5  # an onset exceeds the smoothed past power by this factor


@dataclass(frozen=True)
class BaselineConfig:
    name: str
    weighting: str
    band_hz: tuple[int, int]
    window_s: float
    steering: ArrayResponse | None = None  # None steers with each scene's own array response
    resolves_front_back: ClassVar[bool] = False

    def __str__(self) -> str:
        low_hz, high_hz = self.band_hz
        return f"{self.window_s:g} s, {low_hz} to {high_hz} Hz, weighting: {self.weighting}"

    def predict_blocks(self, trial: Trial) -> np.ndarray:
        steering = self.steering or trial.scene.array_response
        cumulative_power = _accumulate_steered_power(trial, steering, self.name, self.weighting, self.band_hz)
        window_blocks = round(self.window_s / HOP_S) * HOP_SIZE // trial.block_size
        window_power = cumulative_power.copy()
        window_power[window_blocks:] -= cumulative_power[:-window_blocks]
        return predict_single_source(_list_azimuths_deg(trial.coverage)[window_power.argmax(axis=1)])


def list_baseline_configs(kemar: ArrayResponse | None = None, *, has_gcc_phat: bool = True) -> list[BaselineConfig]:
    """Return the grid that tuning searches, ordered so that consecutive entries share the cached spectra."""
    steerings = {GCC_PHAT: None, SRP_PHAT: None} | ({SRP_PHAT_KEMAR: kemar} if kemar else {})
    return [
        BaselineConfig(name, weighting, band_hz, window_s, steering)
        for name, steering in steerings.items()
        if has_gcc_phat or name != GCC_PHAT
        for weighting in (_WEIGHTINGS[:1] if name == GCC_PHAT else _WEIGHTINGS)
        for band_hz, window_s in product(_BANDS_HZ, _WINDOWS_S)
    ]


def _list_azimuths_deg(coverage: Coverage) -> np.ndarray:
    return np.arange(-179, 181.0) if coverage.is_full_circle else coverage.axis_deg + np.arange(-90, 91.0)


@lru_cache(maxsize=1)
def _accumulate_steered_power(
    trial: Trial, steering: ArrayResponse, name: str, weighting: str, band_hz: tuple[int, int]
) -> np.ndarray:
    """Return the (blocks, directions) steered response power, summed from the first block."""
    band = slice(*np.searchsorted(_FREQUENCIES_HZ, band_hz))
    pairs = zip(_sum_cross_spectra(trial, weighting), _compute_steering(steering, name, trial.coverage), strict=True)
    powers = ((observed[:, band] @ expected[:, band].conj().T).real for observed, expected in pairs)
    return np.cumsum(sum(powers), axis=0, dtype=float)


@lru_cache(maxsize=len(_WEIGHTINGS))
def _sum_cross_spectra(trial: Trial, weighting: str) -> list[np.ndarray]:
    """Return each pair's (blocks, bins) sums of the weighted, phase-transformed cross-spectra."""
    block_count = len(trial.scene.audio) // trial.block_size
    padded = np.pad(trial.scene.audio[: block_count * trial.block_size].T, [(0, 0), (HOP_SIZE, 0)]).astype(np.float32)
    spectra = compute_float_stft(padded, _WINDOW, HOP_SIZE)  # (channels, frames, bins)
    weights = np.ones(1, np.float32)
    if weighting != "none":
        weights = _compute_weights(np.square(np.abs(spectra)).sum(axis=0) + _EPSILON, weighting)
    shape = (block_count, -1, len(_FREQUENCIES_HZ))
    return [(weights * phasors).reshape(shape).sum(axis=1) for phasors in _generate_pair_phasors(spectra)]


def _compute_weights(power: np.ndarray, weighting: str) -> np.ndarray:
    """Return the squared Wiener gain of (frames, bins) `power` against the noise, and optionally the reverberation."""
    initial_state = _POWER_SMOOTHING * power[:1]
    smoothed, _ = signal.lfilter([1 - _POWER_SMOOTHING], [1, -_POWER_SMOOTHING], power, axis=0, zi=initial_state)
    origin = _MINIMUM_WINDOW_FRAMES // 2  # makes the window causal
    masker = _MINIMUM_BIAS * ndimage.minimum_filter1d(
        smoothed, _MINIMUM_WINDOW_FRAMES, 0, mode="nearest", origin=origin
    )
    if weighting == "SNR and onsets":
        masker[2:] = np.maximum(masker[2:], _ONSET_RATIO * smoothed[:-2])  # adjacent frames overlap
    return np.square(np.maximum(1 - masker / power, 0), dtype=np.float32)


@lru_cache(maxsize=32)
def _compute_steering(array_response: ArrayResponse, name: str, coverage: Coverage) -> list[np.ndarray]:
    """Return each pair's (directions, bins) unit phasors that the baseline `name` expects."""
    azimuths_deg = _list_azimuths_deg(coverage)
    if name == GCC_PHAT:
        delays_s = fit_itd_curve_s([array_response], azimuths_deg)
        return [np.exp(-2j * np.pi * np.outer(delays_s, _FREQUENCIES_HZ)).astype(np.complex64)]
    spectra = fft.rfft(array_response.get_responses(to_unit_vectors(azimuths_deg)), FRAME_SIZE)
    return list(_generate_pair_phasors(spectra.swapaxes(0, 1)))


def _generate_pair_phasors(spectra: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the phase-transformed cross-spectrum of each pair of the (channels, ...) `spectra`."""
    phasors = (spectra / (np.abs(spectra) + _EPSILON)).astype(np.complex64)
    for left, right in combinations(phasors, 2):
        yield right * left.conj()
