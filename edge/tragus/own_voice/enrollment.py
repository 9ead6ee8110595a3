"""Computes an `OwnVoice` from a recording of that voice alone, or says why the recording is unusable."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tragus.audio.resampler import make_block_resampler
from tragus.audio.samples import check_rate, convert_audio
from tragus.dsp.covariance import LEFT, RIGHT
from tragus.dsp.spectral_stage import SpectralStage
from tragus.errors import InputError, require
from tragus.framing import BLOCK_SIZE, HOP_S, SAMPLE_RATE
from tragus.models.array import ArrayModel
from tragus.models.delay import apply_channel_delay
from tragus.models.description import MicrophonePair
from tragus.models.loading import AnyModel, open_model
from tragus.own_voice.null import compute_diffuse_gain, make_diffuse_covariance, make_source_covariance
from tragus.own_voice.profile import OwnVoice, PairRtf
from tragus.own_voice.rtf import IS_SPEECH_BIN, POWER_EPSILON, check_single_source, estimate_rtf, to_decibels

MIN_DURATION_S = 10
MAX_DURATION_S = 60  # the rest of a longer recording is not used

_REQUIRED_PAIR_COUNT = 2

_MIN_LEVEL_DBFS = -70
_CLIPPING_LEVEL = 0.99
_MAX_CLIPPED_FRACTION = 0.01
_MAX_IMBALANCE_DB = 25

_MIN_VOICED_SNR_DB = 8
_MIN_VOICED_S = 2
_LOUD_PERCENTILE = 90
_QUIET_PERCENTILE = 3
_MIN_BIN_SNR = 4  # as a ratio of powers


def enroll(
    audio: ArrayLike,
    sample_rate: int = SAMPLE_RATE,
    model: str | Path | AnyModel | None = None,
    *,
    pair_mm: float | None = None,
    sphere_mm: float | None = None,
    mics_mm: Sequence[Sequence[float]] | None = None,
    rear_mm: float | None = None,
    head_scale: float | None = None,
    delay_us: float = 0.0,
) -> OwnVoice:
    """Enroll the device's own voice from 10 s or more of it alone.

    Args:
        audio: (samples, channels): int16, int32, or floats with full scale at 1. The first minute is used.
        sample_rate: Its rate in Hz.
        model: The device, as for `Localizer`, and so are the other arguments.

    Raises:
        InputError: The recording is too short, has no voice, or has more than one source.
    """
    model = open_model(
        model, pair_mm=pair_mm, sphere_mm=sphere_mm, mics_mm=mics_mm, rear_mm=rear_mm, head_scale=head_scale
    )
    info = apply_channel_delay(model, delay_us).info
    samples = _resample_audio(convert_audio(audio, model.channel_count), sample_rate)
    if isinstance(model, ArrayModel) and model.channel_count > 2:
        array_pairs = _enroll_array(samples, model)
        rtf = array_pairs[0]
    else:
        array_pairs = ()
        rtf = _enroll_pair(samples, model.pairs[0], info.max_tdoa_s, delay_us)
    max_tdoa_us = round(info.max_tdoa_s * 1e6, 1)
    return OwnVoice(
        info.geometry.description, max_tdoa_us, rtf.null_depth_db, rtf.level_differences_db, rtf.phases_deg, array_pairs
    )


def _enroll_array(samples: np.ndarray, model: ArrayModel) -> tuple[PairRtf, ...]:
    """Enroll the two pairs that cover the circle, and as spares all others whose null is deep enough."""
    rtfs = []
    for index, pair in enumerate(model.pairs):
        try:
            rtfs.append(_enroll_pair(samples, pair, model.load_pair_model(pair).info.max_tdoa_s, 0.0))
        except InputError as error:
            if index < _REQUIRED_PAIR_COUNT:
                raise InputError(f"with channel {pair.left} as left and {pair.right} as right, {error}") from error
    return tuple(rtfs)


def _enroll_pair(samples: np.ndarray, pair: MicrophonePair, max_tdoa_s: float, delay_us: float) -> PairRtf:
    samples = samples[:, pair]
    _check_levels(samples.T.astype(np.float32, order="C") / 2**31)
    voiced = _weight_voiced_bins(_compute_frame_covariances(samples))
    level_differences_db, phases_deg = estimate_rtf(voiced.sum(axis=1))
    source = make_source_covariance(level_differences_db, phases_deg)
    diffuse = make_diffuse_covariance(max_tdoa_s, delay_us)
    depth_db = check_single_source(voiced, source, compute_diffuse_gain(source, diffuse))
    return PairRtf(
        channels=(pair.left, pair.right),
        null_depth_db=round(depth_db, 1),
        level_differences_db=tuple(level_differences_db.round(2).tolist()),
        phases_deg=tuple(phases_deg.round(1).tolist()),
    )


def _resample_audio(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return the first minute of Q31 `samples` at 16 kHz, by the same path as a `Localizer`'s audio."""
    check_rate(sample_rate, "the audio")
    duration_s = len(samples) * 10 // sample_rate / 10
    require(
        duration_s >= MIN_DURATION_S,
        f"the recording lasts {duration_s} s, and enrolling needs {MIN_DURATION_S} s or more",
    )
    resample = make_block_resampler(sample_rate, BLOCK_SIZE, samples.shape[1])
    return np.concatenate([block.copy() for block in resample(samples[: MAX_DURATION_S * sample_rate])])


def _check_levels(channels: np.ndarray) -> None:
    """Raise `InputError` if float (2, samples) `channels` are silent, unbalanced, identical or clipped."""
    levels_dbfs = to_decibels(channels.var(axis=1))
    require(
        levels_dbfs.max() > _MIN_LEVEL_DBFS,
        f"the recording is silent (under {_MIN_LEVEL_DBFS} dBFS); let the device speak, and check its volume",
    )
    imbalance_db = float(np.ptp(levels_dbfs))
    weaker_side = ("left", "right")[levels_dbfs.argmin()]
    require(
        imbalance_db < _MAX_IMBALANCE_DB,
        f"the {weaker_side} microphone is {imbalance_db:.0f} dB below the other; run `tragus doctor` to find out why",
    )
    require(
        not np.array_equal(channels[LEFT], channels[RIGHT]),
        "the two channels are identical, so they carry no direction; record both microphones, in stereo",
    )
    clipped_fraction = float(np.mean(np.abs(channels) > _CLIPPING_LEVEL))
    require(
        clipped_fraction < _MAX_CLIPPED_FRACTION,
        f"{clipped_fraction:.0%} of the samples are clipped; turn the volume or the gain down",
    )


def _compute_frame_covariances(samples: np.ndarray) -> np.ndarray:
    """Return float32 (COMPONENT_COUNT, frames, BIN_COUNT)."""
    spectra = SpectralStage().iterate_spectra(samples)
    blocks = [spectrum.pairs[0]["frame_covariances"][0].astype(np.float32) for spectrum in spectra]
    return np.concatenate(blocks).swapaxes(0, 1)


def _weight_voiced_bins(covariances: np.ndarray) -> np.ndarray:
    """Scale each time-frequency bin to a trace of up to 1 by its relative level, and to 0 near the noise."""
    power = covariances[LEFT] + covariances[RIGHT]
    frame_levels_db = to_decibels(power[:, IS_SPEECH_BIN].sum(axis=1))
    is_voiced = frame_levels_db > np.percentile(frame_levels_db, _QUIET_PERCENTILE) + _MIN_VOICED_SNR_DB
    voiced_s = int(is_voiced.sum()) * HOP_S
    require(
        voiced_s >= _MIN_VOICED_S,
        f"a voice stands out from the steady noise for {voiced_s:.1f} s, and {_MIN_VOICED_S} s are needed; "
        "let the device speak throughout, louder or in a quieter room",
    )
    is_quiet = frame_levels_db <= np.percentile(frame_levels_db, 3 * _QUIET_PERCENTILE)
    is_over_noise = power > _MIN_BIN_SNR * power[is_quiet].mean(axis=0)
    loud_power = np.percentile(power, _LOUD_PERCENTILE, axis=0)
    return covariances * (is_over_noise / (np.maximum(power, loud_power) + POWER_EPSILON))
