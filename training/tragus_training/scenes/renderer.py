"""The scene renderer: convolves dry signals with impulse responses, mixes them and labels them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import fft

from tragus.framing import HOP_SIZE
from tragus_training.acoustics.room import Room
from tragus_training.scenes.scene import Scene, SpeakerTurn, compute_speech_power
from tragus_training.sounds.primitives import convolve_responses, mix_into


class MovingResponse(NamedTuple):
    """The impulse response of a moving source. Only the direct path moves."""

    reflections: np.ndarray  # (channels, taps)
    direct: np.ndarray  # (hops of the signal, channels, taps)


Response = np.ndarray | MovingResponse  # an array is (channels, taps)


class SceneRenderer:
    """A float32 (channels, samples) `mixture` at 16 kHz, on which 0 dB is unit power, and its labels."""

    def __init__(self, channel_count: int, sample_count: int) -> None:
        self.mixture = np.zeros((channel_count, sample_count), np.float32)
        self._turns: list[SpeakerTurn] = []
        self._non_speech_hops: list[range] = []

    def add_source(self, dry: np.ndarray, response: Response, start_sample: int = 0, level_db: float = 0.0) -> None:
        """Mix in an unlabelled source, whose power over all channels is `level_db` while `dry` lasts.

        A negative `start_sample` leaves only the reverberation of the earlier samples in the scene.
        """
        skipped = max(-start_sample, 0)
        wet = _spatialize_signal(dry, response)[:, skipped:]
        gain = np.float32(10 ** (level_db / 20)) / (wet[:, : len(dry) - skipped].std() + 1e-9)
        mix_into(self.mixture, start_sample + skipped, wet * gain)

    def add_talker(
        self,
        dry: np.ndarray,
        response: Response,
        start_sample: int,
        lateral_deg: float | np.ndarray,
        *,
        level_db: float = 0.0,
        bearing_deg: float | np.ndarray | None = None,
        speech_power: np.ndarray | None = None,
    ) -> None:
        """Mix in a source and label it as a speaker turn. An angle is constant, or given for each hop of the scene.

        `speech_power` replaces the power that is measured on `dry`, for each of its hops within the scene.
        """
        self.add_source(dry, response, start_sample, level_db)
        if speech_power is None:
            speech_power = compute_speech_power(dry)
        power = np.zeros(self.mixture.shape[1] // HOP_SIZE)
        mix_into(power, max(start_sample, 0) // HOP_SIZE, speech_power * np.float32(10 ** (level_db / 20)) ** 2)
        bearings_deg = None if bearing_deg is None else np.full(len(power), bearing_deg)
        self._turns.append(SpeakerTurn(np.full(len(power), lateral_deg), power, bearings_deg))

    def add_non_speech(self, dry: np.ndarray, response: Response, start_sample: int, level_db: float = 0.0) -> None:
        """Mix in a source and label it as a non-speech event."""
        self.add_source(dry, response, start_sample, level_db)
        self._non_speech_hops.append(range(start_sample // HOP_SIZE, (start_sample + len(dry)) // HOP_SIZE))

    def add_noise(self, noise: np.ndarray, snr_db: float) -> None:
        """Mix in (channels, samples) `noise` at `snr_db` below unit power, looped to the scene's length."""
        scaled_noise = noise * np.float32(10 ** (-snr_db / 20) / noise.std())
        for start_sample in range(0, self.mixture.shape[1], noise.shape[1]):
            mix_into(self.mixture, start_sample, scaled_noise)

    def build_scene(self, recorded: np.ndarray, **metadata: Any) -> Scene:
        """Attach the labels to `recorded`, which is the mixture at the microphones' output."""
        return Scene(recorded.T, self._turns, non_speech_hops=self._non_speech_hops, **metadata)


def simulate_response(
    room: Room, direction: np.ndarray, distance_m: float, direct: np.ndarray | None = None
) -> np.ndarray:
    """Return the (channels, taps) room impulse response for a unit vector. `direct` replaces the direct path."""
    response = room.simulate_reflections(direction, distance_m)
    mix_into(response, 0, room.array_response.get_responses(direction) if direct is None else direct)
    return response


def simulate_path_response(room: Room, directions: np.ndarray, distance_m: float) -> Response:
    """Return the response for (hops, 3) unit vectors, with the reflections of the middle one."""
    if (directions == directions[0]).all():
        return simulate_response(room, directions[0], distance_m)
    return MovingResponse(
        room.simulate_reflections(directions[len(directions) // 2], distance_m),
        room.array_response.get_responses(directions),
    )


def spatialize_loop(signal: np.ndarray, responses: np.ndarray, shifts: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return a seamless (channels, samples) loop of `signal` through all (directions, channels, taps) `responses`.

    Each direction plays it rotated by its entry of `shifts`, in samples, which decorrelates the directions.
    """
    spectrum = np.zeros((responses.shape[1], len(signal) // 2 + 1), np.complex64)
    for shift, response in zip(shifts, responses, strict=True):
        spectrum += fft.rfft(np.roll(signal, int(shift))) * fft.rfft(response, len(signal))
    return fft.irfft(spectrum, len(signal))


def _spatialize_signal(dry: np.ndarray, response: Response) -> np.ndarray:
    """Return (channels, samples + taps - 1). A moving direct path is cross-faded from hop to hop by overlap-add."""
    if not isinstance(response, MovingResponse):
        return convolve_responses(dry, response)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(dry, HOP_SIZE // 2), 2 * HOP_SIZE)[::HOP_SIZE]
    frames = frames * np.hanning(2 * HOP_SIZE + 1)[:-1].astype(np.float32)
    spectra = fft.rfft(frames, 3 * HOP_SIZE)[:, None] * fft.rfft(response.direct, 3 * HOP_SIZE)
    segments = fft.irfft(spectra).swapaxes(0, 1)  # (channels, hops, 3 * HOP)
    direct = np.zeros((len(segments), len(dry) + 2 * HOP_SIZE), np.float32)
    for start in range(0, 3 * HOP_SIZE, HOP_SIZE):
        mix_into(direct, start, segments[..., start : start + HOP_SIZE].reshape(len(segments), -1))
    wet = convolve_responses(dry, response.reflections)
    mix_into(wet, 0, direct[:, HOP_SIZE // 2 :])
    return wet
