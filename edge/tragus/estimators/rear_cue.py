"""Tells front from back by the phase between the front and the rear microphone on each side of a head.

A wave from the azimuth a reaches the rear microphone about d cos(a) / c after the front one. That cosine is averaged
over the time-frequency bins that hold an onset, and whose interaural phase agrees with the talker's lateral angle.
A first word's onset comes before that angle is known, so one average is kept for every lateral angle.
"""

import math

import numpy as np

from tragus._support.kernel import ArraySpec, entry_point
from tragus.dsp.covariance import IMAGINARY, LEFT, REAL, RIGHT
from tragus.dsp.spectral_stage import PAIR_SPEC, Spectrum
from tragus.dsp.stft import make_phasors
from tragus.estimators.base import DirectionMap, Observation
from tragus.framing import BIN_COUNT, BIN_HZ, SAMPLE_RATE
from tragus.geometry import SOUND_SPEED_M_S, fold_deg
from tragus.models.tflite import Model

_AXIS_DEG = 90.0  # the broadside of a front-to-rear pair, so a positive lateral angle is behind
_GRID_STEP_DEG = 10.0
_GRID_DEG = np.arange(-90.0, 91.0, _GRID_STEP_DEG)
_GRID_COUNT = len(_GRID_DEG)
_SIDE_PROFILE = np.tanh(np.sin(np.radians(_GRID_DEG)) / 0.3)  # from -1 in front to 1 behind; it leaves the angle alone

# Tuned on validation scenes.
_MIN_HZ = 250
_MAX_HZ = 4_000
_MAX_ENDFIRE_PHASE = 1.7  # radians; a head lengthens the delay by up to half, and its sine must keep its sign
_MIN_FRAME_TO_FLOOR = 3.0  # of a frame's power to a whole block's noise floor
_MIN_FRAME_TO_PEAK = 2.0
_PEAK_DECAY = 0.7  # per frame
_SUM_DECAY = 0.55  # per block
_MAX_COSINE = 1.5
_PRIOR_WEIGHT = 2.0  # shrinks the mean toward 0 when few bins count
_LOGIT_GAIN = 80.0
_MAX_LOGIT = 6.0

_SIDE_STATE = np.dtype(
    [
        ("peak_powers", np.float64, BIN_COUNT),
        ("endfire_sines", np.float64, BIN_COUNT),  # 0 in the bins that are not used
        ("steering", np.float32, (BIN_COUNT, 2, _GRID_COUNT)),  # each lateral angle's interaural phasor
    ]
)


class RearCue:
    """Gives the tracker a second observation, whose likelihood says on which side the main talker is."""

    def __init__(self, model: Model) -> None:
        assert model.rear_mm is not None
        endfire_phases = 2 * np.pi * BIN_HZ * model.rear_mm / 1e3 / SOUND_SPEED_M_S
        is_used = (BIN_HZ > _MIN_HZ) & (BIN_HZ < _MAX_HZ) & (endfire_phases < _MAX_ENDFIRE_PHASE)
        lags_samples = np.interp(_GRID_DEG, model.info.azimuths_deg, model.info.front_end.lags_samples)
        self._pairs = model.pairs
        self._states = np.zeros((2, 1), _SIDE_STATE)
        self._states["endfire_sines"] = np.where(is_used, np.sin(endfire_phases), 0)
        self._states["steering"] = make_phasors(np.outer(BIN_HZ, lags_samples) / SAMPLE_RATE)
        self._sums = np.zeros((2, _GRID_COUNT))  # of the weighted cosines, and of the weights
        self.exclude_channels(())

    def exclude_channels(self, failed_channels: tuple[int, ...]) -> bool:
        """Use only the sides whose rear microphone works, and return whether there is one."""
        sides = enumerate(self._states, start=1)
        self._working_states = {
            index: state for index, state in sides if self._pairs[index].right not in failed_channels
        }
        return bool(self._working_states)

    def observe_side(self, spectrum: Spectrum, frontal: Observation) -> Observation:
        """Process one block's `spectrum`, of which the front microphones gave the `frontal` observation."""
        self._sums *= _SUM_DECAY
        for pair_index, state in self._working_states.items():
            _accumulate_cosines(spectrum.pairs[0], spectrum.pairs[pair_index], state, self._sums)
        if frontal.own_voice:  # it would outweigh any external talker
            self._sums.fill(0)
        if not (frontal.speech and frontal.candidates):
            return Observation(frontal.t, False, axis_deg=_AXIS_DEG)

        index = round((fold_deg(frontal.candidates[0].azimuth_deg) + 90) / _GRID_STEP_DEG)
        cosine_sum, weight_sum = self._sums[:, index].tolist()
        behind_logit = -_LOGIT_GAIN * cosine_sum / (weight_sum + _PRIOR_WEIGHT)
        likelihood = np.exp(max(-_MAX_LOGIT, min(behind_logit, _MAX_LOGIT)) / 2 * _SIDE_PROFILE)
        directions = DirectionMap(_GRID_DEG, likelihood / likelihood.sum())
        return Observation(frontal.t, True, directions=directions, axis_deg=_AXIS_DEG)


@entry_point(
    frontal_pairs=PAIR_SPEC,
    side_pairs=PAIR_SPEC,
    states=ArraySpec(_SIDE_STATE, 1),
    sums=ArraySpec(np.float64, 2, _GRID_COUNT),
)
def _accumulate_cosines(
    frontal_pairs: np.ndarray, side_pairs: np.ndarray, states: np.ndarray, sums: np.ndarray
) -> None:
    """Add one side's onset bins to `sums`, weighted for each lateral angle by their interaural phase."""
    side = side_pairs[0]
    state = states[0]
    for frame in range(side.frame_count):
        covariance = side.frame_covariances[frame]
        frontal = frontal_pairs[0].frame_covariances[frame]
        for k in range(BIN_COUNT):
            endfire_sine = state.endfire_sines[k]
            power = covariance[LEFT, k] + covariance[RIGHT, k] + 1.0
            interference = _MIN_FRAME_TO_FLOOR * side.noise.floor[k] + _MIN_FRAME_TO_PEAK * state.peak_powers[k]
            state.peak_powers[k] = max(power, _PEAK_DECAY * state.peak_powers[k])
            if endfire_sine == 0 or power <= interference:
                continue
            onset_weight = (1 - interference / power) * endfire_sine
            cosine = max(-_MAX_COSINE, min(-2 * covariance[IMAGINARY, k] / power / endfire_sine, _MAX_COSINE))
            real = float(frontal[REAL, k])
            imaginary = float(frontal[IMAGINARY, k])
            scale = 0.5 / (math.sqrt(real * real + imaginary * imaginary) + 1)
            for index in range(_GRID_COUNT):
                projection = real * state.steering[k, 0, index] + imaginary * state.steering[k, 1, index]
                weight = onset_weight * (0.5 + scale * projection) ** 4
                sums[0, index] += weight * cosine
                sums[1, index] += weight
