"""The check of a whole device: its microphones, its mixer and its board profile."""

from tragus.audio.channels import Channels
from tragus.audio.mixer import find_enabled_agc_controls
from tragus.geometry import SOUND_SPEED_M_S
from tragus.models.loading import AnyModel
from tragus.service.boards import Board, load_board
from tragus.service.config import Config
from tragus.service.factory import create_localizer, open_configured_model
from tragus.tools.doctor.clips import ClipSource
from tragus.tools.doctor.microphones import check_microphones
from tragus.tools.doctor.report import Report

_BOARD_SPACING_TOLERANCE = 0.05


def check_device(config: Config, source: ClipSource) -> Report:
    report = Report()
    model = None
    is_array_selected = len(config.capture.channels or ()) > 2
    if any(config.geometry_values.values()) or config.own_voice or is_array_selected:
        model = open_configured_model(config)
        create_localizer(config, model)  # rejects what `run` would, before the user is asked to speak
    if config.board and model:
        check_board(report, load_board(config.board), model, config.capture.channels)
    check_microphones(report, source, config, model)
    return report


def check_mixer(report: Report, config: Config) -> None:
    """Check the card's mixer. Capturing a clip must have applied the configured settings."""
    active_controls = find_enabled_agc_controls(config.capture.mixer_device or config.require_device())
    if active_controls is None:
        report.notes.append("The mixer could not be read with amixer, so automatic gain control was not checked.")
    for name in active_controls or ():
        report.add_fault(
            f"automatic gain control is on ('{name}'), and it changes the level difference",
            f'add "{name}" = "off" under [capture.mixer] in the config',
        )


def check_board(report: Report, board: Board, model: AnyModel, channels: Channels | None = None) -> None:
    """Compare `model` and `channels` with the board's microphone spacing and channels, if those are fixed."""
    if board.channels:
        for channel in sorted(set(channels or ()) - set(board.channels)):
            fix = f"remove `channels`, or select among {list(board.channels)}"
            report.add_fault(f"channel {channel} is processed audio or playback on this board, not a microphone", fix)
    geometry = model.info.geometry
    spacing_mm = model.info.max_tdoa_s * SOUND_SPEED_M_S * 1e3
    if board.pair_mm and (geometry.kind != "pair" or abs(spacing_mm / board.pair_mm - 1) > _BOARD_SPACING_TOLERANCE):
        problem = f"the model is for {geometry.description}, and the board's are {board.pair_mm:g} mm apart"
        report.add_fault(problem, f"use --pair-mm {board.pair_mm:g}")
