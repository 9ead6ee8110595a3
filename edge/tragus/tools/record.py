"""Storage of recordings at known azimuths, under the names that `fit` and `evaluate` read."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

import numpy as np

from tragus._support.files import check_writable, lock_directory, replace_atomically
from tragus.audio.pcm_header import encode_wav
from tragus.errors import require
from tragus.service.config import Config
from tragus.service.factory import open_configured_model

_FRONT_AZIMUTHS_DEG = (0.0, 30.0, 60.0, 90.0, -30.0, -60.0, -90.0)
_CIRCLE_AZIMUTHS_DEG = (0.0, 45.0, 90.0, 135.0, 180.0, -135.0, -90.0, -45.0)


def count_microphones(config: Config) -> int:
    """Return the number of channels to record. No geometry is needed, since `fit` may be about to measure it."""
    if config.mics_mm or config.rear_mm:
        return open_configured_model(config).channel_count
    return len(config.capture.channels or (0, 1))


def select_angles(requested_deg: Sequence[float] | None, microphone_count: int) -> Sequence[float]:
    """Return the azimuths to record: the front half for a pair, and otherwise the full circle."""
    if microphone_count > 2:
        return requested_deg or _CIRCLE_AZIMUTHS_DEG
    is_in_front = all(abs(azimuth_deg) <= 90 for azimuth_deg in requested_deg or ())
    require(is_in_front, "a pair cannot tell front from back, so --angles must be from -90 to 90")
    return requested_deg or _FRONT_AZIMUTHS_DEG


def prepare_directory(directory: Path) -> None:
    """Create `directory` and check that it is writable, before anybody is asked to speak."""
    directory.mkdir(parents=True, exist_ok=True)
    check_writable(_find_unused_path(directory, 0))


def save_recording(directory: Path, azimuth_deg: float, audio: np.ndarray, rate: int) -> Path:
    """Save (samples, microphones) under an unused name, even if another process saves at the same time."""
    content = encode_wav(audio, rate, "PCM_24")
    with lock_directory(directory):
        path = _find_unused_path(directory, azimuth_deg)
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
    return path


def describe_direction(azimuth_deg: float) -> str:
    """Tell the talker where to stand."""
    if abs(azimuth_deg) == 180:
        return "straight behind the device"
    side = "left" if azimuth_deg > 0 else "right"
    return f"{abs(azimuth_deg):g} degrees to the device's own {side}" if azimuth_deg else "straight ahead of the device"


def _find_unused_path(directory: Path, azimuth_deg: float) -> Path:
    paths = (directory / f"{azimuth_deg:+g}deg_take{number}.wav" for number in count(1))
    return next(path for path in paths if not path.exists())
