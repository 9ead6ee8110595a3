"""The coefficients for one enrolled voice on one device, which are the detector's only floating-point computation."""

import numpy as np

from tragus.dsp.fixed_point import LEVEL_STEP_DB, to_fixed_point
from tragus.features.filterbank import fill_filterbank
from tragus.framing import BIN_COUNT
from tragus.models.spatial import SpatialInfo
from tragus.models.tflite import ModelInfo
from tragus.own_voice.activity import BAND_EDGES
from tragus.own_voice.detection import VOICE_TABLES
from tragus.own_voice.null import compute_diffuse_gain, make_beam_weights, make_diffuse_covariance, make_null_weights
from tragus.own_voice.profile import OwnVoice
from tragus.own_voice.templates import make_templates

_REFERENCE_TDOA_S = 400e-6


def make_voice_tables(voice: OwnVoice, device: ModelInfo | SpatialInfo, delay_us: float = 0.0) -> np.ndarray:
    """Return an array of one VOICE_TABLES record. The electronics delay the right channel by `delay_us`."""
    source = voice.covariance
    diffuse = make_diffuse_covariance(device.max_tdoa_s, delay_us)
    tables = np.zeros(1, VOICE_TABLES)
    tables["null"] = to_fixed_point(make_null_weights(source), 14)
    tables["voice_covariance"] = to_fixed_point(source, 14)
    tables["diffuse_covariance"] = to_fixed_point(diffuse, 14)
    tables["beams"] = to_fixed_point(make_beam_weights(make_templates(device, delay_us)), 14).swapaxes(0, 1)
    tables["diffuse_depth"] = np.round(-10 * np.log10(compute_diffuse_gain(source, diffuse)) / LEVEL_STEP_DB)
    tables["enrolled_depth"] = round(2 * voice.null_depth_db)
    tables["log_aperture"] = np.clip(round(16 * np.log2(device.max_tdoa_s / _REFERENCE_TDOA_S)), -127, 127)

    bins = np.arange(BIN_COUNT)
    is_in_band = (BAND_EDGES[:-1, None] <= bins) & (bins < BAND_EDGES[1:, None])
    fill_filterbank(tables[0]["filterbank"], is_in_band.astype(float))
    return tables
