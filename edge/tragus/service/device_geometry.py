"""The geometry keys. Command-line options, the config file and board profiles all derive from this one class."""

from argparse import ArgumentTypeError
from dataclasses import dataclass, field, fields
from typing import Any

from tragus.errors import require


def _declare_key(help_text: str, *, exclusive: bool = True, flag: str | None = None, **option: Any) -> Any:
    """Declare an optional key. `help_text` and `option` are the `add_argument` keywords of its command-line option."""
    return field(default=None, metadata={"exclusive": exclusive, "flag": flag, "option": {"help": help_text, **option}})


def parse_position(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a position in millimetres, such as 28.6,-28.6") from None


@dataclass(frozen=True, kw_only=True)
class DeviceGeometry:
    """The arguments of `open_model`. One exclusive key selects the geometry, and the other keys refine it."""

    model: str | None = _declare_key("a model file, or `head`, `pair-58mm` or `sphere-166mm`")
    pair_mm: float | None = _declare_key("two bare microphones, 20 to 300 mm apart", type=float, metavar="N")
    sphere_mm: float | None = _declare_key("on opposite sides of a sphere, 40 to 300 mm wide", type=float, metavar="N")
    mics_mm: tuple[tuple[float, ...], ...] | None = _declare_key(
        "a bare microphone's position, with x ahead, y left and z up; give one for each of 2 to 8 channels",
        flag="--mic-mm",
        type=parse_position,
        action="append",
        metavar="X,Y[,Z]",
    )
    rear_mm: float | None = _declare_key(
        "with a head or a sphere: a rear microphone on each side, 8 to 25 mm behind the front one",
        exclusive=False,
        type=float,
        metavar="N",
    )
    head_scale: float | None = _declare_key(
        "with `head`: the ITD relative to the median head's, 0.8 to 1.2", exclusive=False, type=float, metavar="N"
    )

    def __post_init__(self) -> None:
        keys = list(self._exclusive_values)
        require(len(keys) <= 1, f"{' and '.join(keys)} each select a geometry; keep one of them")

    @property
    def geometry_values(self) -> dict[str, Any]:
        """The value of every geometry key, including those that are None."""
        return {key: getattr(self, key) for key in GEOMETRY_KEYS}

    @property
    def has_geometry(self) -> bool:
        return bool(self._exclusive_values)

    @property
    def _exclusive_values(self) -> dict[str, Any]:
        return {key: value for key in _EXCLUSIVE_KEYS if (value := getattr(self, key)) is not None}

    def merge_geometry(self, override: "DeviceGeometry") -> dict[str, Any]:
        """Return `geometry_values` with `override` applied. Selecting another geometry discards the refinements too."""
        if override.has_geometry and override._exclusive_values != self._exclusive_values:
            return override.geometry_values
        overrides = {key: value for key, value in override.geometry_values.items() if value is not None}
        return self.geometry_values | overrides


GEOMETRY_KEYS = tuple(key.name for key in fields(DeviceGeometry))
_EXCLUSIVE_KEYS = tuple(key.name for key in fields(DeviceGeometry) if key.metadata["exclusive"])
