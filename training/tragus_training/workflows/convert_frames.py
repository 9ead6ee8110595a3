"""Conversion of a trained frame-wise network of Wu et al. (2020) to a verified int8 model file."""

from dataclasses import replace

import numpy as np

from tragus.errors import require
from tragus.estimate import Source
from tragus.estimators.wu2020 import compute_softmax, find_peak
from tragus.models.confidence import TOLERANCE_DEG, calibrate_confidence
from tragus.models.runner import Network
from tragus.models.tflite import ModelInfo, parse_model
from tragus_convert.flatbuffer import pack_model
from tragus_convert.quantize import quantize_network
from tragus_training.data.dataset import Dataset
from tragus_training.data.run_directory import RunDirectory
from tragus_training.evaluation.scoring import Score, to_predictions
from tragus_training.learning.calibration import fit_calibration
from tragus_training.learning.grid import AZIMUTHS_DEG
from tragus_training.papers.wu2020.frames import (
    load_active_frames,
    load_frame_network,
    make_examples,
    predict_probabilities,
)
from tragus_training.papers.wu2020.networks import DESIGNS
from tragus_training.workflows.convert import Conversion

_REPRESENTATIVE_BLOCK_COUNT = 200
_VALIDATION_BLOCK_COUNT = 740
_CHANCE_SNR_DB = -20  # estimates are near chance here, so any rounding moves some by 90 degrees


def convert_frames_run(run: RunDirectory) -> Conversion:
    """Quantize on the last frames of some training blocks; calibrate and compare with float on validation blocks."""
    info = run.read_info()
    require(DESIGNS[info.training["design"]].kind == "cnn", f"{info.name} is a baseline; only a CNN can be converted")
    network = load_frame_network(run)
    train = Dataset(run.path / "train", _REPRESENTATIVE_BLOCK_COUNT)
    train_frames = (load_active_frames(train, index) for index in range(len(train)))
    flatbuffer = quantize_network(
        network,
        step=lambda inputs: {"answer": network([inputs["ccf"], inputs["ild"]])},
        shapes={tensor.name: tensor.shape[1:] for tensor in network.inputs},
        sequences=({"ccf": frames.ccf[-1:], "ild": frames.ild[-1:]} for frames in train_frames),
    )

    valid = Dataset(run.path / "valid", _VALIDATION_BLOCK_COUNT)
    truth = np.array([valid.read_truth(index)[-1] for index in range(len(valid))])
    int8_network = Network(parse_model(pack_model(flatbuffer, info), info.name))
    block_logits = (int8_network.run_sequence(load_active_frames(valid, index)) for index in range(len(valid)))
    int8_probabilities = np.array([compute_softmax(logits).mean(axis=0) for logits in block_logits])
    float_probabilities = predict_probabilities(network, make_examples(run, valid))

    azimuths_deg, masses = np.transpose([find_peak(block, AZIMUTHS_DEG) for block in int8_probabilities])
    is_correct = np.abs(azimuths_deg - truth["azimuth_deg"][:, 0]) <= TOLERANCE_DEG
    info = replace(info, calibration=fit_calibration(masses, np.zeros(len(valid)), is_correct))
    is_above_chance = truth["scene"]["snr_db"] > _CHANCE_SNR_DB
    return Conversion(
        content=pack_model(flatbuffer, info),
        float_score=_score_probabilities(info, float_probabilities, truth).select_blocks(is_above_chance),
        int8_score=_score_probabilities(info, int8_probabilities, truth).select_blocks(is_above_chance),
    )


def _score_probabilities(info: ModelInfo, probabilities: np.ndarray, truth: np.ndarray) -> Score:
    """Score the peak of each row of (blocks, directions) `probabilities`."""
    peaks = [find_peak(block, AZIMUTHS_DEG) for block in probabilities]
    sources = [[Source(1, azimuth_deg, calibrate_confidence(info.calibration, mass, 0))] for azimuth_deg, mass in peaks]
    return Score(truth, to_predictions(sources))
