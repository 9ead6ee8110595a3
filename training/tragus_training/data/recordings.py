"""A device's recordings of a talker at labelled directions."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from tragus.audio.channels import Channels
from tragus.audio.recording import Recording
from tragus.audio.resampler import make_block_resampler
from tragus.audio.samples import to_q31
from tragus.diagnostics.faults import FAULTS, MONO_FAULTS
from tragus.diagnostics.recording import detect_wiring_fault
from tragus.errors import InputError
from tragus.framing import BLOCK_SIZE, HOP_S
from tragus.geometry import fold_deg, to_unit_vectors
from tragus.tools.replay.yaw_table import YawTable, read_yaw_table
from tragus_training.acoustics.array_response import compute_lateral_deg
from tragus_training.data.labels import Label, get_yaw_table_path, read_direction_labels, read_static_azimuths
from tragus_training.scenes.scene import Scene, SpeakerTurn, compute_speech_power

_MIN_DURATION_S = 1
_MAX_DURATION_S = 600
_Q31_FULL_SCALE = 2**31


@dataclass(frozen=True)
class LabeledRecording:
    """An audio file and its label. The audio is read on demand, so a directory need not fit in memory."""

    path: Path
    label: Label
    channels: Channels | None = None
    yaw_table: YawTable | None = None  # if present, `label` holds bearings in the world frame
    span: tuple[float, float] = (0.0, 1.0)  # the start and end, as fractions of the file's length
    microphone_count: int = 2

    @property
    def is_static(self) -> bool:
        """Whether both the talker and the device are stationary."""
        return not self.label.is_moving and self.yaw_table is None

    @property
    def lateral_deg(self) -> float:
        """The azimuth of a static recording, mirrored into the frontal half plane."""
        return round(fold_deg(self.label.azimuths_deg[0]), 3)

    def read_audio(self) -> np.ndarray:
        """Return float32 (samples, microphones) at 16 kHz, through the daemon's resampler."""
        recording = Recording(self.path, self.channels, microphone_count=self.microphone_count)
        duration_s = recording.sample_count / recording.rate
        if not _MIN_DURATION_S <= duration_s <= _MAX_DURATION_S:
            raise InputError(
                f"{self.path} lasts {duration_s:g} s, and must last from {_MIN_DURATION_S} to {_MAX_DURATION_S} s"
            )
        if self.yaw_table:
            self.yaw_table.check_time_range(duration_s)
        resample = make_block_resampler(recording.rate, BLOCK_SIZE, self.microphone_count)
        blocks = [block.copy() for chunk in recording.read_blocks() for block in resample(to_q31(chunk))]
        fault = detect_wiring_fault(blocks) if self.microphone_count == 2 else None  # an array tolerates one
        if fault and fault not in MONO_FAULTS:
            raise InputError(f"{self.path} has a channel fault: {FAULTS[fault].problem}; {FAULTS[fault].fix}")

        audio = np.concatenate(blocks).astype(np.float32) / _Q31_FULL_SCALE
        audio -= audio.mean(axis=0)
        start, end = (int(fraction * len(audio)) for fraction in self.span)
        return audio[start:end]

    def split_at(self, fraction: float) -> tuple[Self, Self]:
        """Split a static recording into its first `fraction` and the remainder."""
        return replace(self, span=(0.0, fraction)), replace(self, span=(fraction, 1.0))

    def to_scene(self) -> Scene:
        """Build a scene whose ground-truth speech activity comes from the power of the louder channel."""
        audio = self.read_audio()
        power = compute_speech_power(audio[:, audio.std(axis=0).argmax()])
        times_s = compute_hop_times_s(len(power))
        bearing_deg, elevation_deg = self.label.interpolate_directions(times_s)
        yaw_deg = None
        if self.yaw_table:
            yaw_deg = np.interp(times_s, self.yaw_table.t, np.unwrap(self.yaw_table.yaw_deg, period=360))
        azimuth_deg = bearing_deg if yaw_deg is None else bearing_deg - yaw_deg
        directions = to_unit_vectors(azimuth_deg, 0.0 if elevation_deg is None else elevation_deg)
        return Scene(audio, [SpeakerTurn(compute_lateral_deg(directions), power, bearing_deg)], yaw_deg=yaw_deg)


def read_static_recordings(directory: Path, channels: Channels | None) -> list[LabeledRecording]:
    """List a directory's recordings, rejecting a moving talker and a rotating device."""
    azimuths_deg = read_static_azimuths(directory)
    return [LabeledRecording(path, Label((azimuth_deg,)), channels) for path, azimuth_deg in azimuths_deg.items()]


def read_recordings(directory: Path, channels: Channels | None, microphone_count: int = 2) -> list[LabeledRecording]:
    """List a directory's recordings, with any trajectories, elevations and yaw tables."""
    recordings = []
    for path, label in read_direction_labels(directory).items():
        yaw_table_path = get_yaw_table_path(path)
        yaw_table = read_yaw_table(yaw_table_path) if yaw_table_path.exists() else None
        recordings.append(LabeledRecording(path, label, channels, yaw_table, microphone_count=microphone_count))
    return recordings


def compute_hop_times_s(hop_count: int) -> np.ndarray:
    """Return the centre time of each hop."""
    return (np.arange(hop_count) + 0.5) * HOP_S
