"""The schema of the config file, which docs/configuration.md specifies."""

import math
import re
from dataclasses import dataclass, field, replace

from tragus.audio.settings import STANDARD_INPUT_DEVICE, Capture
from tragus.errors import InputError, require
from tragus.outputs.address import DEFAULT_UDP, split_address
from tragus.service.boards import load_board
from tragus.service.device_geometry import DeviceGeometry

_SOUND_SERVERS = ("pipewire", "pulse")  # devices whose mixer is not the card's
_MIN_RECORD_MB = 10


@dataclass(frozen=True)
class Serial:
    """The serial output."""

    port: str
    baud: int = 9_600
    target: bool = False  # send the target instead of the main talker

    def __post_init__(self) -> None:
        require(self.port != "", "port is empty; name one such as /dev/serial0")
        require(9_600 <= self.baud <= 4_000_000, "baud must be from 9600 to 4000000")


@dataclass(frozen=True)
class Osc:
    """The OSC output, which sends the target as one float."""

    address: str = "127.0.0.1:7777"
    path: str = "/azimuth"
    elevation_path: str = "/elevation"  # used if the geometry measures elevations
    directions: int | None = None  # send an index into this many steering filters instead of degrees
    first_deg: float = -180.0
    last_deg: float = 180.0

    def __post_init__(self) -> None:
        split_address(self.address)
        for path in (self.path, self.elevation_path):
            require(bool(re.fullmatch(r"/[\w./-]{1,200}", path, re.ASCII)), "a path must look like /azimuth")
        require(self.directions is None or 2 <= self.directions <= 10_000, "directions must be from 2 to 10000")
        require(1 <= abs(self.last_deg - self.first_deg) <= 360, "first_deg and last_deg must be 1 to 360 apart")


@dataclass(frozen=True)
class OpenMha(Osc):
    """The OSC output for openMHA's `steerbf`, whose 73 stock filters are indexed clockwise from the rear."""

    path: str = "/filter_index"
    directions: int | None = 73
    first_deg: float = 180.0
    last_deg: float = -180.0


@dataclass(frozen=True)
class Odas:
    """The TCP output, in the format of ODAS's tracked sources."""

    address: str = "127.0.0.1:9000"

    def __post_init__(self) -> None:
        split_address(self.address)


@dataclass(frozen=True)
class Config(DeviceGeometry):
    """Every setting, validated as far as is possible without opening a file or a device."""

    board: str | None = None
    mount_deg: float = 0.0
    ignore: tuple[tuple[float, float], ...] = ()  # bearings, each from the first leftward to the second
    own_voice: str | None = None
    record: str | None = None
    record_mb: float = 1_000
    probabilities: bool = False
    audio_out: str | None = None  # the daemon's sink for the steered audio
    control: str | None = None
    udp: tuple[str, ...] = (DEFAULT_UDP,)
    capture: Capture = field(default_factory=Capture)
    serial: Serial | None = None
    osc: Osc | None = None
    openmha: OpenMha | None = None
    odas: Odas | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(abs(self.mount_deg) <= 360, f"mount_deg must be from -360 to 360, not {self.mount_deg:g}")
        for sector in self.ignore:
            require(all(abs(bound) <= 360 for bound in sector), f"ignore has the sector {sector}, outside -360 to 360")
        require(_MIN_RECORD_MB <= self.record_mb < math.inf, f"record_mb must be {_MIN_RECORD_MB} or more")
        for key in ("model", "own_voice", "record", "control", "audio_out"):
            path = getattr(self, key)
            require(path is None or (path != "" and "\0" not in path), f"{key} must be a path, not {path!r}")
        for address in self.udp:
            split_address(address)

    def apply_board_defaults(self) -> "Config":
        """Return a copy whose unset keys come from the board's profile."""
        if self.board is None:
            return self
        board = load_board(self.board)
        capture = replace(self.capture, channels=self.capture.channels or board.channels)
        if capture.device != STANDARD_INPUT_DEVICE:  # a pipe's rate and format are not the card's
            capture = replace(
                capture,
                device=capture.device or board.device,
                rate=capture.rate or board.rate,
                format=capture.format or board.format,
                mixer=board.mixer | capture.mixer,
                mixer_device=capture.mixer_device or (board.device if capture.device in _SOUND_SERVERS else None),
            )
        return replace(self, capture=capture, **board.merge_geometry(self))

    def require_device(self) -> str:
        """Return the capture device, or raise InputError if none is set."""
        if self.capture.device is None:
            raise InputError("no capture device is set; give --board or --device (`tragus doctor` lists the cards)")
        return self.capture.device
