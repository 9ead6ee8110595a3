"""A multichannel signal with the labels of its sources."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tragus.framing import HOP_SIZE
from tragus_training.acoustics.array_response import ArrayResponse

_MIN_SPEECH_POWER_RATIO = 0.005  # -23 dB


@dataclass(frozen=True)
class SpeakerTurn:
    """One talker's speech segment. Each array has a value for every hop of the scene."""

    lateral_deg: np.ndarray  # the azimuth, mirrored to the front half-plane
    power: np.ndarray  # zero outside speech
    bearing_deg: np.ndarray | None = None  # in the world frame, on the whole circle


@dataclass(frozen=True)
class Scene:
    audio: np.ndarray  # (samples, channels) at 16 kHz
    turns: list[SpeakerTurn]
    kind: str = "recording"
    noise_type: str = "unknown"  # quiet, diffuse or point
    snr_db: float = np.nan
    rt60_s: float = np.nan
    array_response: ArrayResponse | None = None
    non_speech_hops: Sequence[range] = ()  # one range for each non-speech event
    yaw_deg: np.ndarray | None = None  # (hops,), if the device rotates
    lags_samples: tuple[float, ...] | None = None  # the CCF lags, if the model is given the device's aperture


def compute_hop_power(signal: np.ndarray) -> np.ndarray:
    return np.square(signal[: len(signal) // HOP_SIZE * HOP_SIZE]).reshape(-1, HOP_SIZE).mean(axis=1)


def compute_speech_power(dry: np.ndarray) -> np.ndarray:
    """Return the power of each hop, or zero where it is over 23 dB below the 95th percentile."""
    power = compute_hop_power(dry)
    return np.where(power > _MIN_SPEECH_POWER_RATIO * np.percentile(power, 95), power, 0)
