"""The sequence of checks on captured audio. A check that fails skips those that it would invalidate."""

from collections.abc import Iterable

import numpy as np

from tragus.diagnostics.faults import FAULTS, MONO_FAULTS
from tragus.diagnostics.recording import detect_wiring_fault
from tragus.dsp.spectral_stage import SpectralStage
from tragus.estimate import State
from tragus.estimators.compact import create_vad
from tragus.framing import BLOCK_SIZE, SAMPLE_RATE
from tragus.models.array import ArrayModel
from tragus.models.loading import AnyModel
from tragus.service.config import Config
from tragus.tools.doctor import geometry, layout, own_voice
from tragus.tools.doctor.channels import check_channels, find_clearest_channel
from tragus.tools.doctor.clips import OWN_VOICE_CLIP, Clip, ClipSource, resample_clip
from tragus.tools.doctor.report import Report
from tragus.tools.doctor.tdoa import FREQUENCIES_HZ, compute_stft

_CLIPPING_LEVEL_Q31 = 0.995 * 2**31
_MAX_CLIPPED_FRACTION = 1e-3
_MIN_SPEECH_S = 0.5
_BALANCE_BAND = (FREQUENCIES_HZ >= 200) & (FREQUENCIES_HZ <= 1_500)  # where any device has no ILD for a talker ahead
_MAX_IMBALANCE_DB = 2.5

Clips = dict[str, np.ndarray]  # by name, each Q31 (samples, microphones) at 16 kHz


def check_microphones(report: Report, source: ClipSource, config: Config, model: AnyModel | None) -> None:
    """Get speech from each position, and check the wiring, the gains, the geometry and the own voice."""
    microphone_count = model.channel_count if model else 2

    def get_clips(*names: str) -> dict[str, Clip]:
        clips = {name: source(name, microphone_count) for name in names}
        report.notes += [
            f"The clip {name} was not given, so its check is skipped." for name in names if not clips[name]
        ]
        return {name: clip for name, clip in clips.items() if clip}

    is_tall = isinstance(model, ArrayModel) and layout.needs_talker_above(model)
    raw_clips = get_clips("ahead", "left", *["above"] * is_tall)
    _check_clipping(report, np.concatenate([audio for audio, _ in raw_clips.values()]))
    clips = _resample_clips(raw_clips)
    if model and microphone_count > 2:
        is_usable = _check_array_wiring(report, clips, config, model)
    else:
        is_usable = _check_pair_wiring(report, clips) and _check_speech(report, clips)
    if not is_usable:
        return
    if config.own_voice and model and not own_voice.check_own_voice_absent(report, clips.values(), config, model):
        return

    if isinstance(model, ArrayModel):
        layout.check_array_layout(report, list(clips.values()), config, model)
    elif not _check_pair(report, clips, config, model):
        return
    if config.model == "head":
        clips = _resample_clips(get_clips("front-left", "front-right"))
        if len(clips) == 2 and _check_speech(report, clips):
            geometry.check_head_scale(report, clips["front-left"], clips["front-right"], config.head_scale or 1.0)
    if config.own_voice and model and (own_clips := get_clips(OWN_VOICE_CLIP)):
        own_voice.check_enrollment(report, own_clips[OWN_VOICE_CLIP], config, model)


def _resample_clips(raw_clips: dict[str, Clip]) -> Clips:
    return {name: resample_clip(*clip) for name, clip in raw_clips.items()}


def _split_blocks(audio: np.ndarray) -> Iterable[np.ndarray]:
    """Return (samples, 2) as contiguous (BLOCK_SIZE, 2) blocks."""
    return np.ascontiguousarray(audio).reshape(-1, BLOCK_SIZE, 2)


def _check_clipping(report: Report, audio: np.ndarray) -> None:
    fraction = (np.abs(audio.astype(float)) > _CLIPPING_LEVEL_Q31).mean(axis=0).max()
    if fraction > _MAX_CLIPPED_FRACTION:
        report.add_fault(f"{fraction:.1%} of the samples are clipped", "lower the capture gains equally")


def _check_array_wiring(report: Report, clips: Clips, config: Config, model: AnyModel) -> bool:
    if not any(np.ptp(clip, axis=0).any() for clip in clips.values()):
        report.add_fault("every channel is dead", f"{FAULTS[State.NO_SIGNAL].fix}, and see `tragus boards NAME`")
        return False
    # Without speech, healthy channels would look unrelated.
    return _check_speech(report, clips) and check_channels(report, list(clips.values()), model, config.capture.channels)


def _check_pair_wiring(report: Report, clips: Clips) -> bool:
    ahead_fault, left_fault = (detect_wiring_fault(_split_blocks(clips[name])) for name in ("ahead", "left"))
    if fault := left_fault or (None if ahead_fault in MONO_FAULTS else ahead_fault):  # a talker ahead can look mono
        report.add_fault(*FAULTS[fault])
    return not fault


def _check_speech(report: Report, clips: Clips) -> bool:
    """Return whether every clip has speech, by the VAD alone: a localizer reports none if the geometry is wrong."""
    for name, audio in clips.items():
        detector = create_vad()
        spectra = map(SpectralStage().process_block, _split_blocks(audio[:, [find_clearest_channel(audio)] * 2]))
        block_count = sum(detector.process_block(spectrum, 0.0).speech for spectrum in spectra)
        if block_count * BLOCK_SIZE / SAMPLE_RATE < _MIN_SPEECH_S:
            report.add_fault(f"no speech was detected in the clip {name}", "try again, and speak louder")
            return False
    return True


def _check_pair(report: Report, clips: Clips, config: Config, model: AnyModel | None) -> bool:
    """Check a pair or a head with any rear microphones, and return whether the left and right ones are usable."""
    ahead, left = clips["ahead"], clips["left"]
    if config.rear_mm and not layout.check_rear_order(report, ahead, left, config, config.rear_mm):
        return False
    _check_balance(report, ahead[:, :2])
    return geometry.check_geometry(report, ahead, left, model, config.capture.delay_us)


def _check_balance(report: Report, ahead: np.ndarray) -> None:
    left_power, right_power = np.square(np.abs(compute_stft(ahead)[..., _BALANCE_BAND])).sum(axis=0)
    ild_db = 10 * np.log10(left_power / right_power).mean()  # averaged in dB, so that room modes cancel
    if abs(ild_db) > _MAX_IMBALANCE_DB:
        report.add_fault(
            f"the channels are unequal: the {'left' if ild_db > 0 else 'right'} is {abs(ild_db):.0f} dB louder",
            "set both capture gains equally under [capture.mixer], and clear both ports",
        )
