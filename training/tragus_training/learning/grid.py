"""The compact network's azimuth grid, and the CCF lags that align a device with it."""

from collections.abc import Sequence

import numpy as np

from tragus.features.settings import FrontEndSettings, MaskWeights
from tragus.framing import SAMPLE_RATE
from tragus_training.acoustics.array_response import ArrayResponse, fit_itd_curve_s

AZIMUTHS_DEG = np.arange(-90, 91, 5.0)


def make_front_end_settings(
    responses: Sequence[ArrayResponse], mask_estimator: MaskWeights | None, *, symmetric: bool
) -> FrontEndSettings:
    """Set one CCF lag for each azimuth: the TDOA of a talker there, averaged over `responses`.

    A talker then peaks in the same column on every device, so one network transfers between devices.
    """
    lags_samples = fit_itd_curve_s(responses, AZIMUTHS_DEG) * SAMPLE_RATE
    if symmetric:
        lags_samples = (lags_samples - lags_samples[::-1]) / 2
    return FrontEndSettings(lags_samples=tuple(lags_samples.round(3).tolist()), mask_weights=mask_estimator)
