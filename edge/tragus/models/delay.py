"""Compensation for a fixed inter-channel delay of the electronics.

The audio is left unchanged, and the model's lags or responses are offset instead. That is exact for any fraction of a
sample, and costs nothing at run time.
"""

from dataclasses import replace

import numpy as np

from tragus.errors import InputError, require
from tragus.framing import SAMPLE_RATE
from tragus.models.array import ArrayModel
from tragus.models.loading import AnyModel
from tragus.models.spatial import TEMPLATE_HZ, SpatialModel
from tragus.models.tflite import Model

MAX_DELAY_US = 1_000


def apply_channel_delay(model: AnyModel, delay_us: float) -> AnyModel:
    """Return `model` for a device whose right channel is `delay_us` late. A late left channel is negative."""
    require(abs(delay_us) <= MAX_DELAY_US, f"delay_us must be from -{MAX_DELAY_US} to {MAX_DELAY_US}, not {delay_us:g}")
    if delay_us == 0:
        return model
    if isinstance(model, ArrayModel):
        raise InputError("delay_us applies to a pair, and not to mics_mm, whose channels must share one clock")
    if isinstance(model, SpatialModel):
        return _delay_responses(model, delay_us / 1e6)
    return _offset_lags(model, delay_us / 1e6)


def _offset_lags(model: Model, delay_s: float) -> Model:
    info = model.info
    geometry = replace(info.geometry, max_tdoa_s=info.max_tdoa_s)  # the offset lags no longer give it
    lags_samples = tuple(lag + delay_s * SAMPLE_RATE for lag in info.front_end.lags_samples)
    return replace(model, info=replace(info, geometry=geometry)).replace_lags(lags_samples)


def _delay_responses(model: SpatialModel, delay_s: float) -> SpatialModel:
    responses = model.responses.copy()
    responses[:, 1] *= np.exp(-2j * np.pi * TEMPLATE_HZ * delay_s)
    return replace(model, responses=responses)
