"""The pipeline from samples to estimates, which the daemon, replay and Python programs all run."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from tragus._support.kernel import load_extension
from tragus.audio.resampler import make_block_resampler
from tragus.audio.samples import check_rate, convert_audio
from tragus.beamforming import LATENCY_SAMPLES
from tragus.diagnostics.faults import MONO_FAULTS, SPACING_FAULTS
from tragus.diagnostics.pair import PairDiagnostics
from tragus.dsp.spectral_stage import SpectralStage, Spectrum
from tragus.errors import InputError, require
from tragus.estimate import Estimate, Sector, Source, State
from tragus.estimators.base import Candidate, Estimator, Observation
from tragus.estimators.choose import create_estimator
from tragus.estimators.rear_cue import RearCue
from tragus.features.settings import Features
from tragus.framing import BLOCK_SIZE, SAMPLE_RATE
from tragus.models.array import ArrayModel
from tragus.models.delay import apply_channel_delay
from tragus.models.loading import AnyModel, list_max_tdoas_s, open_model
from tragus.models.spatial import SpatialModel
from tragus.models.tflite import Model
from tragus.tracking.sectors import validate_sectors
from tragus.tracking.tracker import Tracker, round_angle_deg

if TYPE_CHECKING:
    from tragus.beamforming.beamformer import Beamformer
    from tragus.diagnostics.array import ArrayDiagnostics
    from tragus.own_voice.profile import OwnVoice

_MAX_YAW_LEAD_S = 1e8  # a report that is further ahead of the audio has a Unix time
_DIAGNOSIS_LATENCY_S = 1.5  # a fault may begin this long before it is detected
_COPIED_CONFIDENCE_FACTOR = 0.3
_VALID_STATES = (State.LISTENING, State.NO_SIGNAL)  # the estimator's state from any other is discarded


class Localizer:
    """Finds talkers in a stream of audio from 2 to 8 microphones. Call it from one thread at a time.

    Describe the device by exactly one of `model`, `pair_mm`, `sphere_mm` and `mics_mm`.

    Args:
        model: A file made by `tragus fit`, or a bundled name: "head", "pair-58mm" or "sphere-166mm".
        sample_rate: Of the audio, from 8 to 192 kHz.
        pair_mm: The spacing of a free-field pair, from 20 to 300.
        sphere_mm: The diameter of a rigid sphere with a microphone on either side, from 40 to 300.
        mics_mm: The (x, y) or (x, y, z) of each of 2 to 8 bare microphones: x ahead, y left, z up.
        rear_mm: With a head or a sphere, how far a second microphone on each side is behind the first, from 8 to 25.
        head_scale: With "head", the interaural delay against the median head's, from 0.8 to 1.2.
        mount_deg: Where the microphones face, left of the device's own ahead. It is added to every angle.
        probabilities: Add the probability of each of `azimuths_deg` to the estimates.
        delay_us: The electronics' delay of the right channel, which is compensated.
        ignore: Sectors of the room whose talkers are left out, each from one bearing leftward to another.
        own_voice: A file made by `tragus enroll`, or what `tragus.enroll` returned. That voice is left out.
        live: The audio comes from real microphones, so identical channels are a fault and not a talker ahead.
        steered_audio: Add the beamformer's output for the target to the estimates, as `audio`.
        estimator: A factory for an `Estimator` of your own, which runs in place of the model's.

    Attributes:
        model: The model that was opened.
        channel_count: The number of microphones.
        spatial: The geometry measures elevations.
        azimuths_deg: The directions that `Estimate.probabilities` refers to.
        update_s: The time from one estimate to the next.

    Raises:
        InputError: An argument is out of range, or a file cannot be used.
    """

    def __init__(
        self,
        model: str | Path | AnyModel | None = None,
        sample_rate: int = SAMPLE_RATE,
        *,
        pair_mm: float | None = None,
        sphere_mm: float | None = None,
        mics_mm: Sequence[Sequence[float]] | None = None,
        rear_mm: float | None = None,
        head_scale: float | None = None,
        mount_deg: float = 0.0,
        probabilities: bool = False,
        delay_us: float = 0.0,
        ignore: Iterable[Sector] = (),
        own_voice: "str | Path | OwnVoice | None" = None,
        live: bool = False,
        steered_audio: bool = False,
        estimator: Callable[[AnyModel], Estimator] = create_estimator,
    ) -> None:
        load_extension()  # so that an unusable build fails here, and in `run --check`
        self.model = model = open_model(
            model, pair_mm=pair_mm, sphere_mm=sphere_mm, mics_mm=mics_mm, rear_mm=rear_mm, head_scale=head_scale
        )
        is_3d_model = isinstance(model, SpatialModel)
        require(not (is_3d_model and probabilities), "a 3-D model has no grid of angles to give probabilities for")
        self.channel_count = model.channel_count
        self.spatial = is_3d_model or (isinstance(model, ArrayModel) and model.coverage.has_elevation)
        delayed_model = apply_channel_delay(model, delay_us)
        self._estimator = estimator(delayed_model)
        if own_voice is not None:
            from tragus.own_voice.estimator import OwnVoiceEstimator  # keeps the start short without a voice

            self._estimator = OwnVoiceEstimator(self._estimator, model, own_voice, delay_us)
        self._rear_cue = RearCue(delayed_model) if isinstance(delayed_model, Model) and delayed_model.rear_mm else None
        self._spectral_stage = SpectralStage(model.channel_count, model.pairs)
        self._mount_deg = math.remainder(_to_finite_float("mount_deg", mount_deg), 360)
        self._tracker = Tracker(self._mount_deg, has_elevation=self.spatial)
        self._axis_deg = model.coverage.axis_deg if isinstance(model, ArrayModel) else 0.0
        self._is_full_circle = bool(self._rear_cue) or (isinstance(model, ArrayModel) and model.coverage.is_full_circle)
        self._failed_channels: tuple[int, ...] = ()
        self._has_target_changed = False
        self._block_size = self._estimator.update_samples
        self._beamformer: Beamformer | None = None
        if steered_audio:
            from tragus.beamforming import beamformer

            require(self._block_size == BLOCK_SIZE, "the steered audio needs a model with blocks of 64 ms")
            self._beamformer = beamformer.Beamformer(model, self._mount_deg, delay_us)
        self.azimuths_deg = self._estimator.azimuths_deg
        self.update_s = self._block_size / SAMPLE_RATE
        self.ignore = ignore
        self._has_probabilities = probabilities
        self._delay_us = delay_us
        self._tolerated_faults = () if live or isinstance(model, ArrayModel) else MONO_FAULTS
        self._is_muted = False
        self._block_count = 0
        self._previous = Estimate(-1, 0.0, target_elevation_deg=0.0 if self.spatial else None)
        self.restart(sample_rate)

    def process(self, block: np.ndarray) -> list[Estimate]:
        """Return one estimate for each 64 ms of audio that `block` completes.

        `block` is (samples, channel_count), of any length: int16, int32, or floats with full scale at 1.
        """
        samples = convert_audio(block, self.channel_count)
        estimates = list(map(self._process_block, self._resample(samples)))
        self._sample_count += len(samples)
        return estimates

    def yaw(self, yaw_deg: float, t: float | None = None) -> None:
        """Report where the device faces in the room: left positive, wrapped or not. It is 0 until the first report.

        `t` is the time of the measurement, on the clock of `Estimate.t`; None is the end of the audio so far.
        A report may come late or early. No estimate uses one that is later than itself.
        """
        t, latency_s = self._resolve_report_time(t)
        self._tracker.pose.report_yaw(_to_finite_float("the yaw", yaw_deg), t, latency_s)

    def yaws(self, yaws_deg: ArrayLike, times_s: ArrayLike) -> None:
        """Report many yaws at once. It equals `yaw` for each, and is much faster for reports ahead of the audio."""
        yaws = np.asarray(yaws_deg, float)
        times = np.asarray(times_s, float)
        require(yaws.ndim == 1 and yaws.shape == times.shape, "give one time for each yaw")
        if not len(times):
            return
        _, latency_s = self._resolve_report_time(times[0])
        self._resolve_report_time(times[-1])
        if not latency_s and np.isfinite(yaws).all() and (times[1:] >= times[:-1]).all():
            self._tracker.pose.report_yaw_batch((yaws % 360).tolist(), times.tolist())
        else:
            for yaw_deg, t in zip(yaws.tolist(), times.tolist(), strict=True):
                self.yaw(yaw_deg, t)

    def turn(self, left_deg: float, t: float | None = None) -> None:
        """Report that the yaw has changed by `left_deg`, at `t` or now. Steps of any size add up exactly."""
        t, latency_s = self._resolve_report_time(t)
        self._tracker.pose.rotate_yaw(_to_finite_float("the turn", left_deg), t, latency_s)

    def lock(self, bearing_deg: float, duration_s: float | None = None) -> None:
        """Keep the target on the talker at `bearing_deg`, for `duration_s` or until `unlock`."""
        until_s = math.inf
        if duration_s is not None:
            require(_to_finite_float("duration_s", duration_s) > 0, f"duration_s must be positive, not {duration_s:g}")
            until_s = self._block_count * self.update_s + duration_s
        self._tracker.lock(_to_finite_float("bearing_deg", bearing_deg), until_s)
        self._has_target_changed = True

    def unlock(self) -> None:
        """Let the target follow whoever talks again."""
        self._tracker.unlock()

    def restart(self, sample_rate: int) -> None:
        """Continue after a discontinuity in the audio. `seq` and `t` go on counting, and talkers keep their ids."""
        check_rate(sample_rate, "the audio")
        self._resample = make_block_resampler(sample_rate, self._block_size, self.channel_count)
        self._sample_rate = sample_rate
        self._restart_s = self._block_count * self.update_s
        self._sample_count = 0  # since then
        self._diagnostics = _create_diagnostics(self.model, self._delay_us)
        self._state = State.LISTENING
        self._spectral_stage.reset()
        self._estimator.restart()
        if self._beamformer:
            self._beamformer.discard_history()

    def flush_audio(self) -> np.ndarray:
        """Return the steered audio that no estimate has carried yet, at the end of the input, and restart."""
        if self._beamformer is None:
            raise InputError("flush_audio needs a Localizer with steered_audio=True")
        end_s = self._restart_s + self._sample_count / self._sample_rate
        sample_count = round(end_s * SAMPLE_RATE) - self._block_count * BLOCK_SIZE + LATENCY_SAMPLES
        silence = np.zeros((self._sample_rate // 2, self.channel_count), np.int32)  # outlasts the resampler's delay
        blocks = map(self._beamformer.filter_samples, self._resample(silence))
        audio = np.concatenate(list(islice(blocks, math.ceil(sample_count / BLOCK_SIZE))))
        self.restart(self._sample_rate)
        return audio[:sample_count]

    def skip(self, state: State) -> Estimate:
        """Return the estimate for a block whose audio never arrived."""
        self._restart_s += self.update_s
        estimate = self._build_estimate(self._advance_time(), state)
        if self._beamformer is None:
            return estimate
        self._beamformer.discard_history()
        return replace(estimate, audio=np.zeros(BLOCK_SIZE, np.int16))

    @property
    def muted(self) -> bool:
        """Set it while the robot speaks, so that its own voice is not reported."""
        return self._is_muted

    @muted.setter
    def muted(self, muted: bool) -> None:
        if muted != self._is_muted:
            self._estimator.forget()
        self._is_muted = muted

    @property
    def ignore(self) -> tuple[Sector, ...]:
        """The ignored sectors, as (from_deg, to_deg). Set it at any time."""
        return self._tracker.ignored_sectors

    @ignore.setter
    def ignore(self, ignore: Iterable[Sector]) -> None:
        self._tracker.ignored_sectors = validate_sectors(ignore)

    @property
    def features(self) -> Features | None:
        """The int8 features of the newest block, which the next one overwrites; None unless the model is compact."""
        return self._estimator.features

    def _resolve_report_time(self, t: float | None) -> tuple[float, float | None]:
        """Return the time of a yaw report, and its latency if it has a timestamp."""
        now_s = self._restart_s + self._sample_count / self._sample_rate
        if t is None:
            return now_s, None
        t = _to_finite_float("the time of a yaw", t)
        if t > now_s + _MAX_YAW_LEAD_S:
            raise InputError(f"the time of a yaw is {t:.0f}, but it counts seconds of audio, now {now_s:.1f}")
        return t, now_s - t if t < now_s else 0.0

    def _advance_time(self) -> float:
        """Run the tracker's prediction step for the next block, and return the time at which that block ends."""
        self._block_count += 1
        t = self._block_count * self._block_size / SAMPLE_RATE
        if yaw_delta_deg := self._tracker.predict_state(t):
            self._estimator.turn(yaw_delta_deg)
        return t

    def _process_block(self, samples: np.ndarray) -> Estimate:
        t = self._advance_time()
        spectrum = self._spectral_stage.process_block(samples)
        estimate = self._localize_block(spectrum, t)
        if self._beamformer is None:
            return estimate
        tracker = self._tracker
        has_ignored_speech = tracker.last_ignored_s == t
        audio = self._beamformer.process_block(spectrum, estimate, self._state, tracker.is_locked, has_ignored_speech)
        return replace(estimate, audio=audio)

    def _localize_block(self, spectrum: Spectrum, t: float) -> Estimate:
        state = self._diagnostics.check_block(spectrum)
        if self._diagnostics.failed_channels != self._failed_channels and state is State.LISTENING:
            self._exclude_channels(self._diagnostics.failed_channels, t)
        observation = self._estimator.process_block(spectrum, t)  # also while muted, to keep its state current
        if state is not self._state:
            observation = self._enter_state(state, observation)
        if self._is_muted:
            return self._build_estimate(t, State.MUTED)
        if state is not State.LISTENING:
            if state not in self._tolerated_faults:
                return self._build_estimate(t, state)
            observation = _adjust_for_mono(observation, state)
        observations = (
            (observation, self._rear_cue.observe_side(spectrum, observation)) if self._rear_cue else (observation,)
        )
        sources = self._tracker.update_tracks(observations, None if observation.own_voice else spectrum.level_db)
        probabilities = tuple(self._estimator.probabilities.round(4).tolist()) if self._has_probabilities else None
        return self._build_estimate(t, state, sources, probabilities, observation.own_voice)

    def _exclude_channels(self, failed_channels: tuple[int, ...], t: float) -> None:
        """Continue without `failed_channels`, of which some may have just failed or recovered."""
        model = self.model
        if isinstance(model, ArrayModel):
            pairs = model.select_pairs(failed_channels)
            self._estimator.exclude_channels(failed_channels)
            self._spectral_stage.level_channels = pairs[0]
            coverage = model.find_coverage(pairs)
            self._is_full_circle = coverage.is_full_circle
            self._axis_deg = coverage.axis_deg
        elif self._rear_cue:
            self._is_full_circle = self._rear_cue.exclude_channels(failed_channels)
        if set(failed_channels) - set(self._failed_channels):
            self._tracker.retract_tracks(t - _DIAGNOSIS_LATENCY_S)
        self._failed_channels = failed_channels
        self._has_target_changed = True

    def _enter_state(self, state: State, observation: Observation) -> Observation:
        """Handle a change of the channels' diagnosis, and return what remains valid of this block's `observation`."""
        was_valid = self._state in _VALID_STATES
        self._state = state
        if state in _VALID_STATES and not was_valid:
            self._spectral_stage.reset()  # against the fault's noise estimate, normal noise would pass for a talker
            self._estimator.restart()
            return Observation(observation.t, False)
        if state in SPACING_FAULTS:  # it is detected late, but was there from the start
            self._tracker.retract_tracks(0.0)
        elif was_valid and state not in _VALID_STATES and state not in self._tolerated_faults:
            self._tracker.retract_tracks(observation.t - _DIAGNOSIS_LATENCY_S)
        return observation

    def _build_estimate(
        self,
        t: float,
        state: State,
        sources: tuple[Source, ...] = (),
        probabilities: tuple[float, ...] | None = None,
        own_voice: bool = False,
    ) -> Estimate:
        tracker = self._tracker
        previous = self._previous
        if (
            sources
            or previous.sources
            or tracker.pose.yaw_delta_deg
            or state is not previous.state
            or self._has_target_changed
        ):
            self._has_target_changed = False
            utterance = tracker.get_utterance()
            target_deg, target_elevation_deg = tracker.get_target()
            yaw_deg = round_angle_deg(tracker.pose.yaw_deg) if tracker.pose.has_yaw else 0.0
        else:  # the common case: nobody talks and nothing moves
            utterance = previous.utterance
            target_deg = previous.target_deg
            target_elevation_deg = previous.target_elevation_deg
            yaw_deg = previous.yaw_deg
        self._previous = Estimate(
            self._block_count - 1,
            t,
            sources,
            state,
            probabilities,
            self.spatial,
            utterance,
            target_deg,
            target_elevation_deg,
            yaw_deg,
            tracker.ignored_sectors,
            own_voice,
            self._is_full_circle,
            self._failed_channels,
            self._mount_deg + self._axis_deg,
        )
        return self._previous


def _create_diagnostics(model: AnyModel, delay_us: float) -> "PairDiagnostics | ArrayDiagnostics":
    if model.channel_count == 2:
        return PairDiagnostics(model.info.max_tdoa_s, delay_us)
    from tragus.diagnostics.array import ArrayDiagnostics, HearingAidDiagnostics

    diagnostics_type = ArrayDiagnostics if isinstance(model, ArrayModel) else HearingAidDiagnostics
    return diagnostics_type(model.pairs, list_max_tdoas_s(model), delay_us)


def _to_finite_float(name: str, value: float) -> float:
    if not (isinstance(value, (float, Real)) and math.isfinite(value)):
        raise InputError(f"{name} must be a finite number, not {value!r}")
    return float(value)


def _adjust_for_mono(observation: Observation, state: State) -> Observation:
    """Reinterpret a file's equal channels, which may be a mono copy or a talker rendered in the median plane."""
    candidates = observation.candidates
    if state is State.COPIED:
        candidates = tuple(replace(each, confidence=_COPIED_CONFIDENCE_FACTOR * each.confidence) for each in candidates)
    elif candidates and candidates[0].elevation_deg is None:
        candidates = (Candidate(0.0, candidates[0].confidence),)
    elif candidates:  # identical channels do not tell where in the median plane
        candidates = (Candidate(0.0, 0.0, 0.0),)
    return replace(observation, candidates=candidates, directions=None)
