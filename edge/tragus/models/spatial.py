"""A 3-D model file: one head's transfer functions and its description, as plain arrays in a NumPy archive."""

import io
import json
from dataclasses import dataclass, field
from typing import Any, Literal, cast

import numpy as np

from tragus.errors import InputError, require
from tragus.framing import SAMPLE_RATE
from tragus.models.confidence import UNCALIBRATED, Calibration, check_calibration
from tragus.models.description import BINAURAL_PAIR, Geometry, decode_description, encode_description
from tragus.models.tflite import FORMAT_VERSION, MAX_FILE_BYTES, check_format

EstimatorName = Literal["covariance", "published"]

TEMPLATE_FRAME_SIZE = 320  # 20 ms, as in Wu et al. (2016)
TEMPLATE_BIN_COUNT = TEMPLATE_FRAME_SIZE // 2 - 1  # neither DC nor the Nyquist bin has a phase
TEMPLATE_HZ = np.arange(1, TEMPLATE_BIN_COUNT + 1) * SAMPLE_RATE / TEMPLATE_FRAME_SIZE

MIN_DIRECTION_COUNT = 60
MAX_DIRECTION_COUNT = 2_000
_MAX_NOISE_LEVEL_COUNT = 16
_MAX_RESPONSE_MAGNITUDE = 1e6
_SAME_DIRECTION_COSINE = 0.99999


@dataclass(frozen=True)
class NoiseLevel:
    """The indices of the interaural cues that the published estimator uses when the voiced frames have this SNR."""

    snr_db: float
    cues: tuple[int, ...]

    def __post_init__(self) -> None:
        is_valid = bool(self.cues) and all(0 <= index < 2 * TEMPLATE_BIN_COUNT for index in self.cues)
        require(is_valid, "a noise level has unknown cues")


@dataclass(frozen=True)
class SpatialInfo:
    """A 3-D model's description, which its file holds as JSON."""

    name: str
    geometry: Geometry
    estimator: EstimatorName
    levels: tuple[NoiseLevel, ...] = ()
    calibration: Calibration = UNCALIBRATED
    training: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        min_count = 1 if self.estimator == "published" else 0
        is_valid = min_count <= len(self.levels) <= _MAX_NOISE_LEVEL_COUNT
        require(is_valid, f"it needs 1 to {_MAX_NOISE_LEVEL_COUNT} noise levels")
        require(self.geometry.max_tdoa_s is not None, "its geometry needs widest_delay_s")
        check_calibration(self.calibration)

    @property
    def max_tdoa_s(self) -> float:
        return cast(float, self.geometry.max_tdoa_s)


@dataclass(frozen=True)
class SpatialModel:
    """A head's templates, which an estimator matches the sound against."""

    info: SpatialInfo
    directions: np.ndarray  # float32 (directions, 3) unit vectors: x ahead, y left, z up
    responses: np.ndarray  # complex64 (directions, 2, TEMPLATE_BIN_COUNT)
    channel_count = 2
    pairs = (BINAURAL_PAIR,)

    def to_bytes(self) -> bytes:
        description = np.frombuffer(json.dumps(encode_description(self.info)).encode(), np.uint8)
        arrays: dict[str, Any] = {"directions": self.directions, "responses": self.responses}
        file = io.BytesIO()
        np.savez(file, tragus_format=FORMAT_VERSION, description=description, **arrays)
        return file.getvalue()

    @classmethod
    def parse_archive(cls, content: bytes, origin: str) -> "SpatialModel":
        """Validate a file's `content`. `origin` names the file in an error."""
        try:
            with np.load(io.BytesIO(content), allow_pickle=False) as archive:
                unpacked_bytes = sum(entry.file_size for entry in archive.zip.infolist())
                require(unpacked_bytes <= MAX_FILE_BYTES, f"{origin} is too large")
                check_format(int(archive["tragus_format"]), origin)
                description = json.loads(archive["description"].tobytes())
                directions = archive["directions"]
                responses = archive["responses"]
        except InputError:
            raise
        except Exception as error:  # zipfile and NumPy raise a dozen types for a damaged archive
            raise InputError(f"{origin} is damaged, or is not a 3-D model: {error}") from error
        require(_is_template_set(directions, responses), f"{origin} is damaged: its arrays are not a head's templates")
        return cls(decode_description(SpatialInfo, description, origin), directions, responses)


def _is_template_set(directions: np.ndarray, responses: np.ndarray) -> bool:
    count = directions.size // 3
    layout = directions.dtype, directions.shape, responses.dtype, responses.shape
    if layout != (np.float32, (count, 3), np.complex64, (count, 2, TEMPLATE_BIN_COUNT)):
        return False
    if not (MIN_DIRECTION_COUNT <= count <= MAX_DIRECTION_COUNT and (abs(responses) < _MAX_RESPONSE_MAGNITUDE).all()):
        return False
    cosines = directions @ directions.T
    has_unit_length = np.allclose(cosines.diagonal(), 1, atol=1e-4)
    has_no_duplicates = np.count_nonzero(cosines > _SAME_DIRECTION_COSINE) == count
    return bool(has_unit_length and has_no_duplicates)
