"""Offline analysis of a whole recording into NumPy columns."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
from numpy.typing import ArrayLike

from tragus.audio.channels import MAX_CHANNEL_COUNT, Channels, ChannelSelection
from tragus.audio.recording import Recording
from tragus.audio.resampler import make_block_resampler
from tragus.audio.samples import check_rate, convert_audio, to_array
from tragus.errors import InputError, require
from tragus.estimate import Estimate, State
from tragus.features.settings import Features, FrontEndSettings
from tragus.framing import BLOCK_SIZE, SAMPLE_RATE
from tragus.localizer import Localizer
from tragus.models.loading import AnyModel
from tragus.models.tflite import Model
from tragus.outputs.columns import EstimateRow, flatten_estimate
from tragus.outputs.steered_audio import encode_audio
from tragus.tools.replay.playback import play_blocks
from tragus.tools.replay.yaw_table import YawTable, read_yaw_table

_CHUNK_SAMPLES = 2**16


def analyze(
    audio: str | os.PathLike[str] | ArrayLike,
    model: str | Path | AnyModel | None = None,
    sample_rate: int | None = None,
    *,
    channels: Channels | None = None,
    yaw: str | os.PathLike[str] | ArrayLike | None = None,
    features: bool = True,
    steered_audio: bool = False,
    **options: Any,
) -> dict[str, np.ndarray]:
    """Return the results of `tragus replay` as arrays with one row per block of 64 ms.

    Args:
        audio: A file, or samples as (samples, channels): int16, int32, or floats with full scale at 1.
        model: As for `Localizer`.
        sample_rate: The rate in Hz, required for an array.
        channels: The microphones' zero-based channel indices, required if the audio has further channels.
        yaw: A CSV file as for `replay --yaw`, or rows of (t, yaw_deg).
        features: Whether to include the features, which need about 230 MB per hour.
        steered_audio: Whether to include `audio`: int16 (samples,) at 16 kHz, aligned with the input and as long.
        options: Keyword arguments of `Localizer`, such as `pair_mm`, `mics_mm`, `ignore` and `own_voice`.

    Returns:
        The columns of `replay --format csv`, in which an absent number is NaN and an absent id is 0.
        With more than two microphones also `failed_channels`, a boolean (blocks, microphones).
        With a network also `probabilities` (blocks, directions) and its axis `azimuths_deg`.
        With a compact network also the int8 features `ccf` (blocks, lags, bands, views), `ild` (blocks, bands,
        views) and `levels` (blocks, bands, columns), and their axes `lags_us` and `bands_hz`.

    Raises:
        InputError: The audio or an option cannot be used, or a channel fault affects the whole recording.
    """
    localizer = _create_localizer(model, options | {"steered_audio": steered_audio})
    microphone_count = localizer.channel_count
    origin, rate, chunks = _open_audio(audio, sample_rate, channels, microphone_count)

    # Blocks are processed singly, because each overwrites the previous features.
    resample = make_block_resampler(rate, round(localizer.update_s * SAMPLE_RATE), microphone_count)
    sample_count = 0

    def generate_blocks() -> Iterator[np.ndarray]:
        nonlocal sample_count
        for chunk in chunks:
            sample_count += len(chunk)
            yield from resample(convert_audio(chunk, microphone_count))

    estimates: list[Estimate] = []
    feature_bytes = {name: bytearray() for name in Features._fields}
    for block_estimates in play_blocks(generate_blocks(), SAMPLE_RATE, origin, localizer, _load_yaw_table(yaw)):
        estimates += block_estimates
        if features and localizer.features:
            for name, values in localizer.features._asdict().items():
                feature_bytes[name] += values.tobytes()

    columns = _build_columns(estimates)
    if steered_audio:
        silence = np.zeros((rate // 2, microphone_count), np.int32)  # outlasts the resampler's delay
        tail = np.concatenate([block.copy() for block in resample(silence)])
        tail = tail[: round(sample_count * SAMPLE_RATE / rate) - len(estimates) * BLOCK_SIZE]
        audio_bytes = encode_audio(estimates + localizer.process(tail))
        columns["audio"] = np.concatenate([np.frombuffer(audio_bytes, np.int16), localizer.flush_audio()])
    if microphone_count > 2:
        indices = range(microphone_count)
        columns["failed_channels"] = np.array(
            [[index in each.failed_channels for index in indices] for each in estimates]
        )
    if len(localizer.azimuths_deg):
        absent = (np.nan,) * len(localizer.azimuths_deg)
        columns["probabilities"] = np.array([estimate.probabilities or absent for estimate in estimates], np.float32)
        columns["azimuths_deg"] = np.array(localizer.azimuths_deg, float)
    if features and localizer.features and isinstance(localizer.model, Model):
        columns |= _reshape_features(feature_bytes, localizer.model.info.front_end)
    return columns


def _open_audio(
    audio: Any, sample_rate: int | None, channels: Channels | None, microphone_count: int
) -> tuple[str, int, Iterator[np.ndarray]]:
    """Return a name for messages, the rate in Hz, and chunks of (samples, microphones)."""
    if isinstance(audio, str | os.PathLike):
        recording = Recording(Path(audio), channels, microphone_count=microphone_count)
        require(sample_rate in (None, recording.rate), f"{recording.name} is at {recording.rate} Hz, not {sample_rate}")
        return recording.name, recording.rate, recording.read_blocks()

    if sample_rate is None:
        raise InputError("sample_rate is required for an array")
    origin = "the array"
    check_rate(sample_rate, origin)
    samples = to_array(audio)
    is_shape_valid = samples.ndim == 2 and samples.shape[1] <= MAX_CHANNEL_COUNT
    require(is_shape_valid, f"the audio must have the shape (samples, channels), not {samples.shape}")
    columns = ChannelSelection(channels, microphone_count=microphone_count).resolve_columns(origin, samples.shape[1])
    starts = range(0, len(samples), _CHUNK_SAMPLES)
    return origin, sample_rate, (samples[start : start + _CHUNK_SAMPLES, columns] for start in starts)


def _create_localizer(model: str | Path | AnyModel | None, options: dict[str, Any]) -> Localizer:
    """Create a localizer that reports probabilities if its model has an azimuth grid."""
    localizer = Localizer(model, **options)
    with_probabilities: dict[str, Any] = options | {"probabilities": True}
    return Localizer(model, **with_probabilities) if len(localizer.azimuths_deg) else localizer


def _load_yaw_table(yaw: Any) -> YawTable | None:
    if yaw is None:
        return None
    if isinstance(yaw, str | os.PathLike):
        return read_yaw_table(Path(yaw))
    rows = to_array(yaw)
    is_shape_valid = rows.ndim == 2 and rows.shape[1] == 2 and rows.dtype.kind in "iuf"
    require(is_shape_valid, f"yaw must be a file, or numbers in rows of (t, yaw_deg), not of the shape {rows.shape}")
    t, yaw_deg = rows[~np.isnan(rows[:, 1])].T.astype(float)
    return YawTable("yaw", t, yaw_deg)


def _build_columns(estimates: list[Estimate]) -> dict[str, np.ndarray]:
    columns = {}
    by_column = zip(*map(flatten_estimate, estimates), strict=True)
    for (name, annotation), values in zip(get_type_hints(EstimateRow).items(), by_column, strict=True):
        if annotation in (int, int | None):
            columns[name] = np.array([value or 0 for value in values])
        else:
            columns[name] = np.array(values, {bool: bool, State: str}.get(annotation, float))  # None becomes NaN
    return columns


def _reshape_features(feature_bytes: dict[str, bytearray], front_end: FrontEndSettings) -> dict[str, np.ndarray]:
    arrays = {
        name: np.frombuffer(feature_bytes[name], np.int8).reshape(-1, *shape)
        for name, shape in front_end.shapes.items()
    }
    return arrays | {"lags_us": np.array(front_end.lags_samples) / SAMPLE_RATE * 1e6, "bands_hz": front_end.centres_hz}
