"""Selects the estimator for each kind of model. Each is imported on demand, to keep the daemon's start short."""

from tragus.estimators.base import Estimator
from tragus.estimators.compact import CompactEstimator
from tragus.models.array import ArrayModel
from tragus.models.loading import AnyModel
from tragus.models.spatial import SpatialModel


def create_estimator(model: AnyModel) -> Estimator:
    if isinstance(model, SpatialModel):
        from tragus.estimators.spatial.estimator import SpatialEstimator

        return SpatialEstimator(model)
    if isinstance(model, ArrayModel):
        from tragus.estimators.array.estimator import ArrayEstimator

        return ArrayEstimator(model)
    if model.info.kind == "frames":
        from tragus.estimators.wu2020 import FrameEstimator

        return FrameEstimator(model)
    return CompactEstimator(model)
