"""An enrolled voice, and the file that holds it."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from tragus._support.files import write_text
from tragus._support.schema import convert_table, read_text
from tragus.errors import InputError, require
from tragus.framing import BIN_COUNT
from tragus.models.spatial import SpatialInfo
from tragus.models.tflite import ModelInfo
from tragus.own_voice.null import make_source_covariance

FORMAT_VERSION = 2  # adds `array_pairs`; a voice without them is still written as format 1
MAX_LEVEL_DIFFERENCE_DB = 60.0
MAX_NULL_DEPTH_DB = 60.0
_MAX_APERTURE_RATIO = 1.3  # between two descriptions of one device
_VERSION_KEY = "tragus_own_voice"
_CHECKSUM_KEY = "crc32"


@dataclass(frozen=True, repr=False)
class PairRtf:
    """The own voice's RTF at the `channels` of one pair of an array. The other fields are as in `OwnVoice`."""

    channels: tuple[int, int]
    null_depth_db: float
    level_differences_db: tuple[float, ...]
    phases_deg: tuple[float, ...]

    def __post_init__(self) -> None:
        _check_rtf(self)


@dataclass(frozen=True, repr=False)
class OwnVoice:
    """The relative transfer function of the device's own voice, right over left. `enroll` makes it.

    It describes a position, and holds nothing of the words or of the voice itself.

    Attributes:
        device: The geometry that it was enrolled with, in words.
        widest_delay_us: That geometry's maximum time difference of arrival.
        null_depth_db: The null's attenuation of the enrollment beyond its attenuation of diffuse sound.
        level_differences_db: Right over left, in each of 256 bins that are 31.25 Hz apart, from 0 Hz.
        phases_deg: How far the right microphone leads the left one, in the same bins.
        array_pairs: With three or more microphones, the RTF at each pair. The fields above repeat the first.
    """

    device: str
    widest_delay_us: float
    null_depth_db: float
    level_differences_db: tuple[float, ...]
    phases_deg: tuple[float, ...]
    array_pairs: tuple[PairRtf, ...] = ()

    def __post_init__(self) -> None:
        require(0 < self.widest_delay_us < 1e4, "widest_delay_us must be between 0 and 10000")
        _check_rtf(self)

    def __repr__(self) -> str:
        return f"OwnVoice(device={self.device!r}, null_depth_db={self.null_depth_db}, ...)"

    @classmethod
    def load(cls, path: str | Path) -> "OwnVoice":
        """Read a file that `save` or `tragus enroll` wrote. Raises `InputError` for any other."""
        path = Path(path)
        advice = f"make it with `tragus enroll --out {path}`"
        require(path.is_file(), f"the own voice {path} is not a file; {advice}")
        try:
            fields = msgspec.json.decode(read_text(path), type=dict)
            version = msgspec.convert(fields.pop(_VERSION_KEY), Annotated[int, msgspec.Meta(ge=1)])
        except (InputError, msgspec.MsgspecError, KeyError, RecursionError) as error:
            raise InputError(f"{path} is not an enrolled voice, or is cut short; `tragus enroll` makes one") from error
        require(version <= FORMAT_VERSION, f"{path} has format {version}, which is newer than this Tragus; upgrade it")

        checksum = fields.pop(_CHECKSUM_KEY, None)
        voice = convert_table(cls, fields, str(path))
        require(
            checksum == voice._compute_checksum(), f"{path} is damaged: its checksum is wrong; copy it or enroll again"
        )
        return voice

    def save(self, path: str | Path) -> None:
        """Write about 4 KB of JSON for each pair. An interruption leaves an earlier file as it was."""
        fields = {_VERSION_KEY: FORMAT_VERSION, _CHECKSUM_KEY: self._compute_checksum(), **msgspec.to_builtins(self)}
        if not self.array_pairs:
            fields[_VERSION_KEY] = 1
            fields.pop("array_pairs", None)
        write_text(Path(path), msgspec.json.encode(fields).decode() + "\n")

    def check_device(self, device: ModelInfo | SpatialInfo) -> None:
        """Raise `InputError` if the voice was enrolled at another aperture, so that it would not be nulled."""
        ratio = device.max_tdoa_s * 1e6 / self.widest_delay_us
        require(
            1 / _MAX_APERTURE_RATIO < ratio < _MAX_APERTURE_RATIO,
            f"the own voice was enrolled for {self.device}, and this device is {device.geometry.description}; "
            "run `tragus enroll` on this device, with the same --model, --pair-mm, --sphere-mm, --mic-mm or --config",
        )

    def select_pair(self, pair: PairRtf) -> "OwnVoice":
        """Return the voice as one of `array_pairs` receives it."""
        return OwnVoice(
            self.device, self.widest_delay_us, pair.null_depth_db, pair.level_differences_db, pair.phases_deg
        )

    @property
    def covariance(self) -> np.ndarray:
        """The voice's normalized (COMPONENT_COUNT, BIN_COUNT) spatial covariance."""
        return make_source_covariance(np.array(self.level_differences_db), np.array(self.phases_deg))

    def _compute_checksum(self) -> str:
        """Return the CRC-32 of the values, which does not change when an editor reformats the JSON."""
        numbers = [self.widest_delay_us, self.null_depth_db, *self.level_differences_db, *self.phases_deg]
        for pair in self.array_pairs:
            numbers += [*pair.channels, pair.null_depth_db, *pair.level_differences_db, *pair.phases_deg]
        values = np.array(numbers, "<f8") + 0.0  # which turns -0.0 into 0.0
        return f"{zlib.crc32(values.tobytes()):08x}"


def _check_rtf(rtf: OwnVoice | PairRtf) -> None:
    require(0 <= rtf.null_depth_db <= MAX_NULL_DEPTH_DB, f"null_depth_db must be from 0 to {MAX_NULL_DEPTH_DB:g}")
    for name, limit in (("level_differences_db", MAX_LEVEL_DIFFERENCE_DB), ("phases_deg", 180)):
        values = getattr(rtf, name)
        is_valid = len(values) == BIN_COUNT and all(abs(value) <= limit for value in values)
        require(is_valid, f"{name} must be {BIN_COUNT} numbers from {-limit:g} to {limit:g}")
