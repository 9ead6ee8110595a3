"""Opens a model by its name, its file or the geometry of its device."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias, cast

from tragus.errors import InputError, require
from tragus.geometry import SOUND_SPEED_M_S
from tragus.models.aperture import load_model_for_aperture, load_scaled_head
from tragus.models.array import ArrayModel
from tragus.models.spatial import SpatialModel
from tragus.models.tflite import ARCHIVE_MAGIC, Model, parse_model, read_model_file

AnyModel: TypeAlias = Model | SpatialModel | ArrayModel

_REAR_RANGE_MM = (8, 25)


def load_any_model(name_or_path: str | Path) -> Model | SpatialModel:
    content, origin = read_model_file(name_or_path)
    if content.startswith(ARCHIVE_MAGIC):
        return SpatialModel.parse_archive(content, origin)
    return parse_model(content, origin)


def open_model(
    model: str | Path | AnyModel | None = None,
    *,
    pair_mm: float | None = None,
    sphere_mm: float | None = None,
    mics_mm: Sequence[Sequence[float]] | None = None,
    head_scale: float | None = None,
    rear_mm: float | None = None,
) -> AnyModel:
    """Return the model of the device that one of the first four arguments describes, and the last two refine."""
    require(
        sum(value is not None for value in (model, pair_mm, sphere_mm, mics_mm)) == 1,
        'describe the device by exactly one of model, pair_mm, sphere_mm and mics_mm; for a human head give "head"',
    )
    if head_scale is not None:
        require(model == "head", "head_scale applies only to the model head")
        model = load_scaled_head(head_scale)
    elif pair_mm is not None:
        model = load_model_for_aperture("pair", pair_mm)
    elif sphere_mm is not None:
        model = load_model_for_aperture("sphere", sphere_mm)
    elif mics_mm is not None:
        model = ArrayModel.from_positions(mics_mm)
    elif not isinstance(model, AnyModel):
        model = load_any_model(cast(str, model))
    return model if rear_mm is None else _add_rear_microphones(model, rear_mm)


def list_max_tdoas_s(model: AnyModel) -> list[float]:
    """Return the largest TDOA of each of `model.pairs`."""
    if isinstance(model, ArrayModel):
        return [model.measure_spacing_mm(pair) / 1e3 / SOUND_SPEED_M_S for pair in model.pairs]
    if isinstance(model, Model) and model.rear_mm:
        rear_tdoa_s = model.rear_mm / 1e3 / SOUND_SPEED_M_S
        return [model.info.max_tdoa_s, rear_tdoa_s, rear_tdoa_s]
    return [model.info.max_tdoa_s]


def _add_rear_microphones(model: AnyModel, rear_mm: float) -> Model:
    min_mm, max_mm = _REAR_RANGE_MM
    require(min_mm <= rear_mm <= max_mm, f"rear_mm must be from {min_mm} to {max_mm}, not {rear_mm:g}")
    if not (isinstance(model, Model) and model.info.geometry.kind == "head"):
        raise InputError("rear_mm needs the network of a head or a sphere; describe bare microphones with mics_mm")
    return replace(model, rear_mm=rear_mm)
