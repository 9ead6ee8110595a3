"""Conversion of samples to Q31, and validation of the arrays that callers pass as audio."""

import numpy as np

from tragus.audio.settings import MAX_RATE_HZ, MIN_RATE_HZ
from tragus.errors import InputError

MAX_FLOAT_PEAK = 8  # a float sample up to this is an overload, and is clipped; a larger one has the wrong scale

_Q15_TO_Q31 = np.array(16, np.int32)  # NumPy would convert a Python integer at every call
_MAX_FLOAT32_SAMPLE = 1 - 2**-24
_FULL_SCALE = np.float32(2**31)


def convert_audio(audio: object, channel_count: int = 2) -> np.ndarray:
    """Validate a caller's audio, and return it as Q31 (samples, channel_count)."""
    if not isinstance(audio, np.ndarray):
        audio = to_array(audio)
    if audio.ndim != 2 or audio.shape[1] != channel_count:
        order = "left first" if channel_count == 2 else "in the order of the microphones"
        raise InputError(f"a block must have the shape (samples, {channel_count}), {order}, not {audio.shape}")
    return to_q31(audio)


def to_array(values: object) -> np.ndarray:
    """Convert nested lists, tensors and the like to an array."""
    if isinstance(values, bytes | bytearray):
        raise InputError("bytes do not say their sample format; give, say, np.frombuffer(data, '<i2').reshape(-1, 2)")
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError("the rows differ in length; a block has the shape (samples, channels)") from error


def to_q31(samples: np.ndarray) -> np.ndarray:
    """Convert int16, int32, or floats with full scale at 1."""
    if samples.dtype == np.int32:
        return samples
    if samples.dtype == np.int16:
        return samples.astype(np.int32) << _Q15_TO_Q31
    if samples.dtype.kind != "f":
        raise InputError(f"samples must be int16, int32 or float, not {samples.dtype}, whose full scale is unknown")
    peak = np.abs(samples).max(initial=0)
    if not np.isfinite(peak):
        raise InputError("the audio has NaN or infinite samples")
    if peak > MAX_FLOAT_PEAK:
        raise InputError(f"a float sample is {peak:g}, but full scale is 1; scale the audio down")
    return clip_to_q31(samples)


def clip_to_q31(samples: np.ndarray) -> np.ndarray:
    """Convert floats that are not NaN, clipping them at full scale."""
    clipped = samples.astype(np.float32, copy=False).clip(-1, _MAX_FLOAT32_SAMPLE)
    return (clipped * _FULL_SCALE).astype(np.int32)


def sanitize_live_samples(samples: np.ndarray) -> np.ndarray:
    """Return integer samples without raising, because another program's overload or NaN must not stop the daemon."""
    return clip_to_q31(np.nan_to_num(samples)) if samples.dtype.kind == "f" else samples


def check_rate(sample_rate: int, origin: object) -> None:
    """Raise `InputError` for a `sample_rate` outside the supported range. `origin` names the audio."""
    if not MIN_RATE_HZ <= sample_rate <= MAX_RATE_HZ:
        supported = f"{MIN_RATE_HZ // 1_000} to {MAX_RATE_HZ // 1_000} kHz"
        raise InputError(f"{origin} is at {sample_rate} Hz; Tragus takes {supported}")
