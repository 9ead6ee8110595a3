"""The benchmark's inputs: audio and options."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr

from tragus.demo import TURNING_RECORDING, TURNING_YAW
from tragus.estimate import Sector
from tragus.framing import BLOCK_SIZE, SAMPLE_RATE
from tragus.geometry import SOUND_SPEED_M_S
from tragus.own_voice.enrollment import enroll

BLOCK_S = BLOCK_SIZE / SAMPLE_RATE

_NOISE_AMPLITUDE = 4  # in int16: about -80 dBFS
_IGNORED_SECTORS = ((-100.0, -70.0),)
_SPHERE_MM = 170.0  # about the size of the demo's head
_REAR_MM = 14.0
_SQUARE_MM = ((28.6, 28.6), (-28.6, 28.6), (-28.6, -28.6), (28.6, -28.6))
_ARRAY_TALKER_DIRECTION = (-0.866, 0.5)  # 150 degrees
_YAW_INTERVAL_S = 0.02
_ENROLLMENT_S = 12


@dataclass(frozen=True)
class Case:
    """One configuration. Its audio is the demo's turning scene in a loop, or low-level noise if `is_silent`."""

    model: str | None
    is_silent: bool = False
    sample_rate: int = SAMPLE_RATE
    sphere_mm: float | None = None
    mics_mm: tuple[tuple[float, float], ...] | None = None
    rear_mm: float | None = None
    steered_audio: bool = False
    has_yaw: bool = False
    ignore: tuple[Sector, ...] = ()
    own_voice: Path | None = None

    def generate_audio(self, duration_s: float) -> np.ndarray:
        """Return int16 (samples, microphones) at `sample_rate`."""
        microphone_count = len(self.mics_mm) if self.mics_mm else 4 if self.rear_mm else 2
        shape = (round(duration_s * self.sample_rate), microphone_count)
        if self.is_silent:
            return np.random.default_rng(0).integers(-_NOISE_AMPLITUDE, _NOISE_AMPLITUDE, shape, np.int16)
        scene, scene_rate = soundfile.read(TURNING_RECORDING, dtype="int16")
        if self.mics_mm:
            scene = _delay_channels(scene[:, :1], -np.dot(self.mics_mm, _ARRAY_TALKER_DIRECTION), scene_rate)
        elif self.rear_mm:
            scene = _delay_channels(np.tile(scene, 2), np.repeat([0, self.rear_mm], 2), scene_rate)
        return np.resize(soxr.resample(scene, scene_rate, self.sample_rate), shape)

    def generate_yaw_rows(self, duration_s: float) -> np.ndarray:
        """Return (reports, 2) rows of t and yaw_deg at 50 Hz. There are none without `has_yaw`."""
        times_s = np.arange(0, duration_s if self.has_yaw else 0, _YAW_INTERVAL_S)
        scene_yaws_deg = np.genfromtxt(TURNING_YAW, delimiter=",", names=True)["yaw_deg"]
        return np.column_stack([times_s, np.resize(scene_yaws_deg, len(times_s))])

    def format_options(self) -> list[str]:
        """Return the options of `run` and `replay`, apart from the yaw and the steered audio."""
        values = {
            "model": self.model,
            "sphere-mm": self.sphere_mm,
            "rear-mm": self.rear_mm,
            "own-voice": self.own_voice,
        }
        options = [f"--{name}={value}" for name, value in values.items() if value]
        options += [f"--mic-mm={x_mm},{y_mm}" for x_mm, y_mm in self.mics_mm or ()]
        return options + [f"--ignore={from_deg}:{to_deg}" for from_deg, to_deg in self.ignore]


def _delay_channels(audio: np.ndarray, paths_mm: np.ndarray, rate: int) -> np.ndarray:
    """Return int16 (samples, paths): `audio` delayed by each acoustic path, over independent sensor noise."""
    delays_s = paths_mm / 1e3 / SOUND_SPEED_M_S
    phase_shifts = np.exp(-2j * np.pi * np.outer(np.fft.rfftfreq(len(audio), 1 / rate), delays_s))
    delayed = np.fft.irfft(np.fft.rfft(audio, axis=0) * phase_shifts, len(audio), axis=0)
    return (delayed + np.random.default_rng(0).normal(0, _NOISE_AMPLITUDE, delayed.shape)).astype(np.int16)


def create_cases(model: str, directory: Path) -> dict[str, Case]:
    """Return a case for each option and for some together. The own-voice file is written to `directory`."""
    speech = Case(model).generate_audio(_ENROLLMENT_S)[:, 0]
    loudspeaker = np.stack([speech, 0.7 * np.roll(speech, 1)], axis=1)  # as if beside the left microphone
    noise = Case(model, is_silent=True).generate_audio(_ENROLLMENT_S)
    own_voice = directory / "own.json"
    enroll((loudspeaker + noise) / 2**15, SAMPLE_RATE, model).save(own_voice)
    return {
        "no option": Case(model),
        "no option, in silence": Case(model, is_silent=True),
        "--sphere-mm": Case(None, sphere_mm=_SPHERE_MM),
        "--rear-mm": Case(None, sphere_mm=_SPHERE_MM, rear_mm=_REAR_MM),
        "--mic-mm, 4 microphones": Case(None, mics_mm=_SQUARE_MM),
        "--audio-out": Case(model, steered_audio=True),
        "--audio-out, 4 microphones": Case(None, mics_mm=_SQUARE_MM, steered_audio=True),
        "yaw at 50 Hz": Case(model, has_yaw=True),
        "an ignored sector": Case(model, ignore=_IGNORED_SECTORS),
        "an own voice": Case(model, own_voice=own_voice),
        "yaw, sector and own voice": Case(model, has_yaw=True, ignore=_IGNORED_SECTORS, own_voice=own_voice),
        "the same, in silence": Case(model, is_silent=True, has_yaw=True, ignore=_IGNORED_SECTORS, own_voice=own_voice),
    }
