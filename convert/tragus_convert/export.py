"""A model as C for firmware: the flatbuffer, the front end's coefficients, and golden vectors to test a port with.

The keys here are the released C names, which docs/fixed-point.md lists.
"""

from dataclasses import asdict
from pathlib import Path

import numpy as np

from tragus.audio.decimator import DECIMATOR_TAPS_Q15
from tragus.dsp.fixed_point import INVERSE_EXP2_Q15, LOG2_FRACTION_Q8, SIGMOID_Q10
from tragus.dsp.stft import make_fft_tables
from tragus.features.mask_features import LOG_FREQUENCIES_Q4
from tragus.features.settings import FrontEndSettings
from tragus.features.tables import make_feature_tables, make_steering_table
from tragus.models.aperture import compute_log_aperture
from tragus.models.tflite import Model
from tragus.own_voice.profile import OwnVoice
from tragus_convert.c_source import Constants, write_translation_unit
from tragus_convert.golden import compute_golden_vectors
from tragus_convert.inspect import list_io_tensors
from tragus_convert.own_voice import collect_own_voice_constants, compute_own_voice_vectors, make_example_voice


def export_model(model: Model, output_directory: Path, voice: OwnVoice | None = None) -> list[Path]:
    """Write each unit's source and header, and return their paths. Without a `voice`, an example one is used."""
    voice = voice or make_example_voice(model.info)
    voice.check_device(model.info)
    output_directory.mkdir(parents=True, exist_ok=True)
    units = {
        "model": _collect_network_constants(model),
        "front_end": _collect_front_end_constants(model.info.front_end),
        "golden": compute_golden_vectors(model),
        "own_voice": collect_own_voice_constants(model.info, voice),
        "golden_own": compute_own_voice_vectors(model.info, voice),
    }
    return [
        path for name, constants in units.items() for path in write_translation_unit(output_directory, name, constants)
    ]


def _collect_network_constants(model: Model) -> Constants:
    tensors = list_io_tensors(model)
    output = next(tensor for tensor in tensors if tensor.name == "answer")
    return {
        **{f"{tensor.role}_{tensor.name}": tensor.index for tensor in tensors},
        "answer_scale": output.scale,
        "answer_zero_point": output.zero_point,
        "size": compute_log_aperture(model.info.front_end),
        **{name: float(value) for name, value in asdict(model.info.gating).items()},
        "directions": len(model.info.azimuths_deg),
        "azimuths_deg": np.array(model.info.azimuths_deg, np.float32),
        "calibration": np.array(model.info.calibration, np.float32),
        "model": np.frombuffer(model.content, np.uint8),
    }


def _collect_front_end_constants(settings: FrontEndSettings) -> Constants:
    fft_tables = make_fft_tables(settings.window)[0]
    tables = make_feature_tables(settings)[0]
    unit_count = int(tables["hidden_unit_count"])
    mask_weights = {
        "cell_hidden": tables["hidden_weights"][:unit_count],
        "cell_output": tables["output_weights"][: unit_count + 1],
    }
    return {
        "bands": settings.band_count,
        "lags": len(settings.lags_samples),
        "weigher_units": unit_count,
        **{name: fft_tables[name] for name in ("window", "twiddles", "order")},
        **{name: tables["filterbank"][name][: settings.band_count] for name in ("spans", "gains")},
        "steering": make_steering_table(settings),
        **(mask_weights if unit_count else {}),
        "decimator_taps": DECIMATOR_TAPS_Q15,
        "log2_fraction": LOG2_FRACTION_Q8,
        "inverse_exp2": INVERSE_EXP2_Q15,
        "logistic": SIGMOID_Q10,
        "pitches": LOG_FREQUENCIES_Q4,
    }
