"""The JSON description that model files and training runs store, and the geometry that every model has."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, TypeVar

from tragus._support.schema import convert_table
from tragus.errors import require

Info = TypeVar("Info")

# By section, the fields that are stored under another key.
_STORED_KEYS = {
    "geometry": {"max_tdoa_s": "widest_delay_s"},
    "front_end": {
        "band_count": "bands",
        "block_size": "update_samples",
        "weighting_count": "views",
        "mask_weights": "weigher",
    },
}
_FIELD_NAMES = {section: {key: name for name, key in keys.items()} for section, keys in _STORED_KEYS.items()}


@dataclass(frozen=True)
class Geometry:
    kind: str  # "head" for any body between the microphones, "pair" for free field
    description: str
    max_tdoa_s: float | None = None  # None where a compact model's lags give it

    def __post_init__(self) -> None:
        require(self.max_tdoa_s is None or 0 < self.max_tdoa_s < 0.01, "widest_delay_s must be between 0 and 0.01")


class MicrophonePair(NamedTuple):
    """Two channel indices. A positive lateral angle is toward `left`."""

    left: int
    right: int


BINAURAL_PAIR = MicrophonePair(0, 1)


def encode_description(info: Any) -> dict[str, Any]:
    """Return a `ModelInfo` or a `SpatialInfo` as it is stored."""
    return _rename_keys(asdict(info), _STORED_KEYS)


def decode_description(info_type: type[Info], description: Any, origin: str) -> Info:
    """Validate a stored `description`. `origin` names its file in an error."""
    return convert_table(info_type, _rename_keys(description, _FIELD_NAMES), origin)


def _rename_keys(description: Any, new_keys: dict[str, dict[str, str]]) -> Any:
    if not isinstance(description, dict):
        return description
    renamed = dict(description)
    for name, keys in new_keys.items():
        if isinstance(section := description.get(name), dict):
            renamed[name] = {keys.get(key, key): value for key, value in section.items()}
    return renamed
