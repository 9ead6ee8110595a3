"""The files of a recorded run. docs/control.md documents them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Struct

from tragus._support.files import format_path, write_text
from tragus._support.schema import convert_table, read_text
from tragus.audio.settings import Capture
from tragus.audio.source import StreamStart
from tragus.errors import InputError, require
from tragus.estimate import Sector, State
from tragus.models.tflite import list_bundled_models
from tragus.service.config import Config
from tragus.service.control_events import ControlEvent
from tragus.service.device_geometry import DeviceGeometry

_SETTINGS_NAME = "tragus-run.json"  # marks a directory as a run
JOURNAL_NAME = "events.jsonl"

_FORMAT_VERSION = 1


class AudioEntry(Struct, frozen=True, tag="audio"):
    """A read of the next `samples` frames of the audio file."""

    samples: Annotated[int, msgspec.Meta(ge=0)]
    time: float  # Unix time


class GapEntry(Struct, frozen=True, tag="gap"):
    """A block period without audio."""

    state: State
    time: float


JournalEntry = ControlEvent | StreamStart | AudioEntry | GapEntry  # one line of the journal


@dataclass(frozen=True)
class _Settings(DeviceGeometry):
    """The settings that affect the messages. Outputs are excluded, so that a replay does not steer a robot."""

    format: int
    version: str
    mount_deg: float
    ignore: tuple[Sector, ...]
    own_voice: str | None
    probabilities: bool
    delay_us: float


def get_audio_path(run: Path, stream_number: int) -> Path:
    """Return the audio file of a stream. Each opening of the card starts one, numbered from 1."""
    return run / f"audio{stream_number}.wav"


def is_run(directory: Path) -> bool:
    return (directory / _SETTINGS_NAME).is_file()


def get_referenced_files(config: Config) -> dict[str, Path]:
    """Return the files that a run keeps copies of, by config key."""
    names = {"model": None if config.model in list_bundled_models() else config.model, "own_voice": config.own_voice}
    return {key: Path(name) for key, name in names.items() if name}


def save_settings(run: Path, config: Config, copies: dict[str, str]) -> None:
    """Write the settings. `copies` maps the keys of `get_referenced_files` to file names within `run`."""
    geometry: dict = config.geometry_values | {"model": copies.get("model", config.model)}
    settings = _Settings(
        _FORMAT_VERSION,
        get_installed_version(),
        config.mount_deg,
        config.ignore,
        copies.get("own_voice"),
        config.probabilities,
        config.capture.delay_us,
        **geometry,
    )
    write_text(run / _SETTINGS_NAME, msgspec.json.format(msgspec.json.encode(settings).decode()) + "\n")


def read_settings(run: Path) -> tuple[Config, str]:
    """Return the run's settings, and the version of Tragus that recorded it."""
    path = run / _SETTINGS_NAME
    name = format_path(path)
    try:
        table = msgspec.json.decode(read_text(path), type=dict)
    except msgspec.DecodeError as error:
        raise InputError(f"{name} is damaged: {error}") from error
    require(
        table.get("format") == _FORMAT_VERSION, f"{name} has a format that this Tragus does not know; upgrade Tragus"
    )
    saved = convert_table(_Settings, table, name)
    config = Config(
        **saved.geometry_values,
        mount_deg=saved.mount_deg,
        ignore=saved.ignore,
        own_voice=saved.own_voice,
        probabilities=saved.probabilities,
        udp=(),
        capture=Capture(delay_us=saved.delay_us),
    )
    paths: dict = {key: str(run / file) for key, file in get_referenced_files(config).items()}
    return replace(config, **paths), saved.version


def get_installed_version() -> str:
    from importlib.metadata import version  # a slow import, which only recorded runs need

    return version("tragus")
