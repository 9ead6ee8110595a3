"""An estimator that hides the own voice from another estimator, and replaces it during double-talk.

No model has to know about own voices. While one is active the inner estimator gets no blocks, so it neither reports
the voice nor keeps it in its state, and an external talker is localized from the null's residual. Afterwards the inner
estimator's result is used once the voice's reverberation has decayed, or sooner if an external talker is detected.
"""

from pathlib import Path

import numpy as np

from tragus.dsp.spectral_stage import Spectrum
from tragus.errors import require
from tragus.estimators.base import Estimator, Observation
from tragus.framing import BLOCK_SIZE
from tragus.models.array import ArrayModel
from tragus.models.loading import AnyModel
from tragus.own_voice.classifier import ACTIVATION_BITS
from tragus.own_voice.detection import INACTIVE_LOGIT
from tragus.own_voice.device_detectors import ArrayVoiceDetector, PairVoiceDetector
from tragus.own_voice.profile import OwnVoice

# Hysteresis on the double-talk logit, tuned on validation scenes. The lower one also applies if the model agrees.
DOUBLE_TALK_ON = 0.8
DOUBLE_TALK_OFF = -1.2

_HOLD_BLOCK_COUNT = 4  # `own_voice` lasts through the gaps between words
_STALE_BLOCK_COUNT = 3  # after this many skipped blocks, the inner estimator's VAD state is stale
_SETTLING_BLOCK_COUNT = 5  # and after this many processed blocks it is valid again
_SRP_HALVING_DEG = 4.0  # a yaw change of this size halves the SRP map


class OwnVoiceEstimator(Estimator):
    """Runs `inner`, the estimator of `model`, without the enrolled `voice`. `delay_us` is as for `Localizer`."""

    def __init__(self, inner: Estimator, model: AnyModel, voice: OwnVoice | str | Path, delay_us: float = 0.0) -> None:
        require(inner.update_samples == BLOCK_SIZE, "an own voice needs a model with blocks of 64 ms")
        if not isinstance(voice, OwnVoice):
            voice = OwnVoice.load(voice)
        voice.check_device(model.info)
        self._inner = inner
        self._detector: PairVoiceDetector | ArrayVoiceDetector
        if isinstance(model, ArrayModel):
            self._detector = ArrayVoiceDetector(voice, model)
        else:
            require(
                not voice.array_pairs,
                f"the own voice was enrolled for {voice.device}; run `tragus enroll` on this device",
            )
            self._detector = PairVoiceDetector(voice, model.info, delay_us)
        self._yaw_change_deg = 0.0  # since the SRP map was last halved
        self._skipped_block_count = 0  # by `inner`, in a row
        self._processed_block_count = _SETTLING_BLOCK_COUNT  # by `inner`, since the own voice
        self._is_double_talk = False
        self._uses_srp = False
        self.azimuths_deg = inner.azimuths_deg
        self.features = inner.features

    @property
    def probabilities(self) -> np.ndarray:  # type: ignore[override]
        """The inner estimator's probabilities, or during double-talk the SRP's, on the inner estimator's grid."""
        if not (self._uses_srp and len(self.azimuths_deg)):
            return self._inner.probabilities
        return self._detector.compute_probabilities(self.azimuths_deg)

    def process_block(self, spectrum: Spectrum, t: float) -> Observation:
        own_logit_q8, double_talk_logit_q8 = self._detector.detect_voices(spectrum)
        observation = self._skip_block(t) if own_logit_q8 > 0 else self._forward_block(spectrum, t)
        self._uses_srp = False
        if double_talk_logit_q8 == INACTIVE_LOGIT:
            self._is_double_talk = False
            return observation

        is_own_voice = self._processed_block_count < _HOLD_BLOCK_COUNT
        has_inner_speech = observation.speech and self._processed_block_count >= _SETTLING_BLOCK_COUNT
        threshold = DOUBLE_TALK_OFF if self._is_double_talk or has_inner_speech else DOUBLE_TALK_ON
        self._is_double_talk = double_talk_logit_q8 / 2**ACTIVATION_BITS > threshold
        if not self._is_double_talk:
            return Observation(t, False, (), is_own_voice)
        if has_inner_speech:
            return observation
        self._uses_srp = True
        return Observation(t, True, self._detector.locate_talker(), is_own_voice, None, self._detector.axis_deg)

    def turn(self, left_deg: float) -> None:
        """Decay the external talker's state. The own voice rotates with the device, so its null stays valid."""
        self._inner.turn(left_deg)
        self._yaw_change_deg += left_deg
        if halving_count := int(abs(self._yaw_change_deg) / _SRP_HALVING_DEG):
            self._detector.halve_srp(halving_count)
            self._yaw_change_deg = 0.0

    def exclude_channels(self, failed_channels: tuple[int, ...]) -> None:
        self._inner.exclude_channels(failed_channels)
        if isinstance(self._detector, ArrayVoiceDetector):
            self._detector.exclude_channels(failed_channels)

    def forget(self) -> None:
        self._inner.forget()
        self._detector.reset_talker_state()
        self._is_double_talk = False

    def restart(self) -> None:
        self._inner.restart()
        self._detector.reset()
        self._is_double_talk = False

    def _skip_block(self, t: float) -> Observation:
        self._processed_block_count = 0
        self._skipped_block_count += 1
        if self._skipped_block_count == _STALE_BLOCK_COUNT:
            self._inner.pause()
        return Observation(t, False)

    def _forward_block(self, spectrum: Spectrum, t: float) -> Observation:
        self._processed_block_count += 1
        self._skipped_block_count = 0
        return self._inner.process_block(spectrum, t)
