"""A model file: a TFLite network that carries its own description and checksum as metadata."""

import json
import re
import zlib
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from tragus.errors import InputError, require
from tragus.features.settings import FrontEndSettings
from tragus.framing import SAMPLE_RATE
from tragus.models.confidence import UNCALIBRATED, Calibration, check_calibration
from tragus.models.description import BINAURAL_PAIR, Geometry, MicrophonePair, decode_description, encode_description

FORMAT_VERSION = 3
BUNDLED_DIRECTORY = Path(__file__).with_name("bundled")
MAX_FILE_BYTES = 64 * 2**20
ARCHIVE_MAGIC = b"PK"  # the first bytes of a 3-D model
_METADATA_PATTERN = re.compile(rb"TRAGUS-MODEL format=(\d{1,6}) crc32=([0-9a-f]{8}) ([^\0]*)\0")
_ZERO_CHECKSUM = b"00000000"


@dataclass(frozen=True)
class Gating:
    """The thresholds of a compact network's VAD gate, and its confidence terms. The defaults are formats 1 and 2's."""

    speech_on: float = 1.5  # the logit at which speech begins
    speech_off: float = -0.4  # the logit below which it ends
    second_on: float = -0.2  # the same two for a second talker
    second_off: float = -0.8
    second_slope: float = 1.0  # from the second talker's logit to the logit of its confidence
    second_offset: float = 0.0
    onset_penalty: float = 0.0  # subtracted from the main confidence's logit, divided by the peak's age in blocks
    axis_loss: float = 0.0  # the fraction of any confidence that is lost at endfire

    def __post_init__(self) -> None:
        check_calibration(astuple(self))
        require(0 <= self.axis_loss <= 1, f"axis_loss must be from 0 to 1, not {self.axis_loss}")


@dataclass(frozen=True)
class ModelInfo:
    """A network's description: what is needed to run it, and how it was trained."""

    name: str
    geometry: Geometry
    front_end: FrontEndSettings
    azimuths_deg: tuple[float, ...]
    calibration: Calibration = UNCALIBRATED
    training: dict[str, Any] = field(default_factory=dict)
    kind: Literal["compact", "frames"] = "compact"  # the product's network, or one of Wu et al. (2020)
    gating: Gating = field(default_factory=Gating)

    def __post_init__(self) -> None:
        grid = self.azimuths_deg
        require(len(grid) > 2 and list(grid) == sorted(set(grid)), "azimuths_deg must be three or more rising angles")
        require(all(abs(angle) <= 90 for angle in grid), "azimuths_deg must lie within 90 degrees")
        check_calibration(self.calibration)

    @property
    def max_tdoa_s(self) -> float:
        return self.geometry.max_tdoa_s or max(self.front_end.lags_samples) / SAMPLE_RATE

    def encode_metadata(self) -> bytes:
        """Return the file's TFLite metadata, with zeros where `write_checksum` puts the checksum."""
        description = json.dumps(encode_description(self)).encode()
        return b"TRAGUS-MODEL format=%d crc32=%s %s\0" % (FORMAT_VERSION, _ZERO_CHECKSUM, description)


@dataclass(frozen=True)
class Model:
    info: ModelInfo
    content: bytes  # the TFLite file
    rear_mm: float | None = None  # from each side's front microphone to its rear one; not stored in the file

    @property
    def channel_count(self) -> int:
        return 2 if self.rear_mm is None else 4

    @property
    def pairs(self) -> tuple[MicrophonePair, ...]:
        """The pairs whose covariances are computed: the binaural one, and then any front and rear microphones."""
        return (BINAURAL_PAIR,) if self.rear_mm is None else (BINAURAL_PAIR, MicrophonePair(0, 2), MicrophonePair(1, 3))

    def replace_lags(self, lags_samples: tuple[float, ...]) -> "Model":
        """Return the same network behind a front end with other lags, for a device of another aperture."""
        front_end = replace(self.info.front_end, lags_samples=lags_samples)
        return replace(self, info=replace(self.info, front_end=front_end))


def write_checksum(content: bytes) -> bytes:
    """Return `content` with its metadata's checksum set to the file's CRC-32, taken with that field as zeros."""
    metadata = _METADATA_PATTERN.search(content)
    assert metadata is not None
    before = content[: metadata.start(2)]
    after = content[metadata.end(2) :]
    return b"%s%08x%s" % (before, zlib.crc32(before + _ZERO_CHECKSUM + after), after)


def list_bundled_models() -> list[str]:
    return sorted(path.stem for path in BUNDLED_DIRECTORY.glob("*.tflite"))


def load_model(name_or_path: str | Path) -> Model:
    return parse_model(*read_model_file(name_or_path))


def read_model_file(name_or_path: str | Path) -> tuple[bytes, str]:
    """Return the content of a bundled model or a file, and its path for error messages."""
    names = list_bundled_models()
    path = BUNDLED_DIRECTORY / f"{name_or_path}.tflite" if name_or_path in names else Path(name_or_path)
    require(path.is_file(), f"the model {path} is neither a file nor one of {', '.join(names)}")
    require(path.stat().st_size <= MAX_FILE_BYTES, f"{path} is larger than 64 MiB, so it is not a Tragus model")
    return path.read_bytes(), str(path)


def check_format(version: int, origin: str) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{origin} has model format {version}, which is newer than this Tragus; upgrade Tragus")


def parse_model(content: bytes, origin: str) -> Model:
    if content.startswith(ARCHIVE_MAGIC):
        raise InputError(f"{origin} is an archive, as a 3-D model is, and this command takes a network")
    if content[4:8] != b"TFL3":
        raise InputError(f"{origin} is not a model: it is not a TFLite file")
    metadata = _METADATA_PATTERN.search(content)
    if metadata is None:
        raise InputError(f"{origin} has no Tragus description: it is cut short, or was not made by `tragus convert`")
    check_format(int(metadata[1]), origin)
    if write_checksum(content) != content:
        raise InputError(f"{origin} is damaged: its checksum is wrong; copy it again")
    try:
        description = json.loads(metadata[3])
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin} is damaged: its description is not JSON") from error
    return Model(decode_description(ModelInfo, description, origin), content)
