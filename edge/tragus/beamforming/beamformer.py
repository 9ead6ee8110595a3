"""The stage that turns each block's spectrum and estimate into steered audio."""

import math

import numpy as np

from tragus.beamforming.mask import WEIGHTS_PATH
from tragus.beamforming.mvdr import MICROPHONE_STATE
from tragus.beamforming.pipeline import NO_TALKER, OWN_VOICE, STATE, TARGET, UNUSABLE, steer_block
from tragus.beamforming.policy import Steering, SteeringPolicy
from tragus.beamforming.steering import make_layout
from tragus.beamforming.transform import make_transform_tables
from tragus.dsp.spectral_stage import Spectrum
from tragus.estimate import Estimate, State
from tragus.framing import BLOCK_SIZE
from tragus.geometry import compute_distance_deg, to_unit_vector
from tragus.models.loading import AnyModel

_MIN_GAIN = 0.2  # of the post-filter; a recognizer suffers more from the artifacts of a lower one than from the noise
_NOISE_DECAY_DEG = 30.0  # a rotation by this much leaves 1/e**2 of the weight of the earlier noise
_STEERING_ERROR = 1e-4  # more costs dereverberation
_MAX_NOISE_EXCESS = 4.0  # a louder bin hardly counts as noise while the target talks
_MAX_INTERFERER_EXCESS = 100.0  # another talker is as unsteady as the target
_LEFT_FAULTS = (State.LEFT_DEAD, State.LEFT_NOISY)


class Beamformer:
    """Steers the microphones of `model` at the target.

    Args:
        model: The geometry, without `delay_us` applied.
        mount_deg: As for `Localizer`.
        delay_us: As for `Localizer`.
        mask_weights: An array of one MASK_WEIGHTS record, in place of the bundled one.

    Attributes:
        state: An array of one STATE record, which has the last block's beams and features.
    """

    def __init__(
        self, model: AnyModel, mount_deg: float = 0.0, delay_us: float = 0.0, mask_weights: np.ndarray | None = None
    ) -> None:
        self.state = np.zeros(1, STATE)
        self._microphones = np.zeros(model.channel_count, MICROPHONE_STATE)
        self._audio = np.zeros(BLOCK_SIZE, np.int16)
        layout = make_layout(model, delay_us)
        weights = np.load(WEIGHTS_PATH) if mask_weights is None else mask_weights
        self._arrays = (self._microphones, self.state, layout, make_transform_tables(), weights, self._audio)
        self._default_elevation_deg = float(layout["default_elevation_deg"][0])
        self._mount_deg = mount_deg
        self._policy = SteeringPolicy()
        self._steering = Steering()
        self._content = UNUSABLE
        self._yaw_deg = 0.0
        self._quality = (1.0, False)  # what `steer_block` last returned
        self._reset_estimates(State.LISTENING, ())

    def process_block(
        self,
        spectrum: Spectrum,
        estimate: Estimate,
        diagnosis: State = State.LISTENING,
        is_locked: bool = False,
        has_ignored_speech: bool = False,
    ) -> np.ndarray:
        """Return the block's int16 (BLOCK_SIZE,) audio, which lags `spectrum.samples` by LATENCY_SAMPLES.

        `diagnosis` is the state of the channels, which `estimate` does not show while muted.
        """
        if diagnosis is not self._diagnosis or estimate.failed_channels != self._failed_channels:
            self._reset_estimates(diagnosis, estimate.failed_channels)
        self._steering = self._policy.select_steering(estimate, spectrum.level_db, is_locked, has_ignored_speech)
        if estimate.state is not State.LISTENING:
            self._content = UNUSABLE
        elif self._steering.is_active:
            self._content = TARGET
        else:
            self._content = OWN_VOICE if estimate.own_voice else NO_TALKER
        rotation_deg = compute_distance_deg(estimate.yaw_deg, self._yaw_deg)
        self._yaw_deg = estimate.yaw_deg
        audio = self.filter_samples(spectrum.samples, math.exp(-rotation_deg / _NOISE_DECAY_DEG))
        self._policy.check_quality(*self._quality, spectrum.level_db, estimate.t)
        return audio

    def filter_samples(self, samples: np.ndarray, noise_retention: float = 1.0) -> np.ndarray:
        """Return the audio of a block of Q31 `samples` with the last steering, as at the end of a stream."""
        steering = self._steering
        elevation_deg = self._default_elevation_deg if steering.elevation_deg is None else steering.elevation_deg
        direction = to_unit_vector(steering.azimuth_deg - self._mount_deg, elevation_deg)
        max_noise_excess = _MAX_INTERFERER_EXCESS if steering.has_interferer else _MAX_NOISE_EXCESS
        settings = _MIN_GAIN, noise_retention, _STEERING_ERROR, max_noise_excess
        self._quality = steer_block(samples, *self._arrays, *direction, self._content, steering.is_bypassed, *settings)
        return self._audio.copy()

    def discard_history(self) -> None:
        """Drop the buffered samples after a discontinuity, and keep what is known about the room."""
        self._microphones["input"] = 0
        self.state["overlap"] = 0
        self.state["bypass"]["last_hop"] = 0
        self.state["has_history"] = 0

    def _reset_estimates(self, diagnosis: State, failed_channels: tuple[int, ...]) -> None:
        """Start again with the working microphones. A fault has corrupted the estimates before it is diagnosed."""
        self._diagnosis = diagnosis
        self._failed_channels = failed_channels
        channels = range(len(self._microphones))
        excluded = (0, *failed_channels) if diagnosis in _LEFT_FAULTS else failed_channels
        working = [index for index in channels if index not in excluded] or list(channels)
        self.state["frame_index"] = 0
        self.state["failed_mask"] = sum(1 << index for index in channels if index not in working)
        self.state["reference_index"] = working[0]
        self.state["beam"]["working_count"] = len(working)
        self._microphones["gain"] = np.isin(channels, working)
        self._microphones["relative_power"] = 1
