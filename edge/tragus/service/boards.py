"""The board profiles, which the `tragus_boards` package holds as TOML files."""

from dataclasses import dataclass, field
from pathlib import Path

import tragus_boards
from tragus._support.schema import read_toml
from tragus.audio.channels import Channels
from tragus.audio.settings import SampleFormat
from tragus.errors import require
from tragus.service.device_geometry import DeviceGeometry

_PROFILE_DIRECTORY = Path(tragus_boards.__file__).parent


@dataclass(frozen=True)
class Board(DeviceGeometry):
    """A sound card's profile. It sets a geometry key only if the board fixes the microphone positions."""

    title: str
    geometry: str  # the microphone positions in words, or how to measure them
    uart: str
    setup: str  # the steps that the installer cannot perform
    unconfirmed: tuple[str, ...]
    device: str | None = None  # a dsnoop device, so that other programs can capture too
    rate: int | None = None
    format: SampleFormat | None = None
    channels: Channels | None = None  # the microphones' channels, if the card has others too
    channel_map: str | None = None  # what each channel carries, and with which firmware
    boot: tuple[str, ...] = ()  # lines for a Raspberry Pi's config.txt
    mixer: dict[str, str] = field(default_factory=dict)  # control names and values, as `amixer cset` takes them

    def format_description(self) -> str:
        is_described = self.has_geometry or self.channels  # the text of an array asks for its own positions
        hint = "" if is_described else " Give --pair-mm SPACING, --sphere-mm WIDTH or --model head."
        lines = [
            self.title,
            f"Device: {self.device or 'set it with --device'}",
            f"Geometry: {self.geometry}{hint}",
            *([f"Channels: {self.channel_map}"] if self.channel_map else []),
            f"Boot lines: {', '.join(self.boot) or 'none'}",
            f"Set-up: {self.setup}",
            f"UART: {self.uart}",
            f"Not run on a board. Also unconfirmed: {'; '.join(self.unconfirmed)}.",
        ]
        return "\n".join(lines)


def list_board_names() -> list[str]:
    return sorted(path.stem for path in _PROFILE_DIRECTORY.glob("*.toml"))


def load_board(name: str) -> Board:
    names = list_board_names()
    require(name in names, f"there is no board {name}; the boards are {', '.join(names)}")
    return read_toml(_PROFILE_DIRECTORY / f"{name}.toml", Board)
