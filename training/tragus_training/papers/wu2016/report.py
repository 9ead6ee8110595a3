"""The experiment's tables and figures, pooled over the subjects."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tragus.models.confidence import TOLERANCE_DEG
from tragus.models.spatial import TEMPLATE_BIN_COUNT, TEMPLATE_HZ
from tragus_training.evaluation.plots import save_figure
from tragus_training.evaluation.report import format_markdown_table
from tragus_training.papers.wu2016.experiment import (
    DEFAULT,
    METHODS,
    MISMATCHED_CONDITIONS,
    PUBLISHED,
    SNRS_DB,
    SubjectResult,
)
from tragus_training.spatial.information import FEATURE_COUNTS
from tragus_training.spatial.trials import MatchScore

_PUBLISHED_ERRORS_DEG = {
    PUBLISHED: (5.63, 0.89, 0.14),
    "Fixed bands": (24.30, 5.11, 0.85),
    "Correlation": (67.65, 58.55, 51.58),
}
_MISMATCHED_HEADER = [
    "Condition",
    "Default: error, degrees",
    "Published: error, degrees",
    "Default: front and back confused, %",
    "Published: front and back confused, %",
    "Default: fraction within 10 degrees",
    "Its confidence when right",
    "Its confidence when wrong",
]


def format_tables(results: Sequence[SubjectResult]) -> str:
    rows = []
    for method in METHODS:
        rows.append(
            [method, *(f"{_pool_subjects(results, name, method).sphere_error_deg.mean():.2f}" for name in SNRS_DB)]
        )
        if method in _PUBLISHED_ERRORS_DEG:
            rows.append(["*the paper's*", *(f"*{error_deg:.2f}*" for error_deg in _PUBLISHED_ERRORS_DEG[method])])
    mismatched_rows = [_format_condition(results, condition) for condition in ("10 dB", *MISMATCHED_CONDITIONS)]
    return (
        f"### Table 1: mean angular error, degrees\n\n{format_markdown_table(['Method', *SNRS_DB], rows)}\n\n"
        f"### Mismatched conditions\n\n{format_markdown_table(_MISMATCHED_HEADER, mismatched_rows)}\n"
    )


def write_figures(results: Sequence[SubjectResult], output_directory: Path) -> None:
    """Write the paper's figures 3 and 4. The shading is the standard deviation over the sagittal planes."""
    information_figure = Figure((10, 3.6), layout="constrained")
    phase_axes, magnitude_axes = information_figure.subplots(1, 2, sharey=True)
    error_figure = Figure((6, 3.6), layout="constrained")
    error_axes = error_figure.subplots()
    for index, label in enumerate(SNRS_DB):
        selections = [result.selections[index] for result in results]
        bits = np.mean([selection.information_bits for selection in selections], axis=0)
        for axes, plane_bits in (
            (phase_axes, bits[:, :TEMPLATE_BIN_COUNT]),
            (magnitude_axes, bits[:, TEMPLATE_BIN_COUNT:]),
        ):
            mean = plane_bits.mean(axis=0)
            deviation = plane_bits.std(axis=0)
            axes.plot(TEMPLATE_HZ / 1e3, mean, label=label)
            axes.fill_between(TEMPLATE_HZ / 1e3, mean - deviation, mean + deviation, alpha=0.15)
        errors_deg = np.mean([selection.errors_deg for selection in selections], axis=0)
        error_axes.plot(FEATURE_COUNTS, errors_deg, ".-", label=label)
    phase_axes.set(title="Phase features", xlabel="kHz", ylabel="mutual information with elevation, bits")
    magnitude_axes.set(title="Magnitude features", xlabel="kHz")
    phase_axes.legend()
    error_axes.set_yscale("symlog", linthresh=0.1)
    error_axes.set(xlabel="feature count", ylabel="error on training speech, degrees", ylim=(0, None))
    error_axes.legend()
    save_figure(information_figure, output_directory / "information.png")
    save_figure(error_figure, output_directory / "lengths.png")


def _pool_subjects(results: Sequence[SubjectResult], condition: str, method: str) -> MatchScore:
    return MatchScore.concatenate_blocks([result.scores[condition][method] for result in results])


def _format_condition(results: Sequence[SubjectResult], condition: str) -> list[str]:
    scores = [_pool_subjects(results, condition, method) for method in (DEFAULT, PUBLISHED)]
    is_correct = scores[0].sphere_error_deg <= TOLERANCE_DEG
    confidences = np.concatenate([r.scores[condition][DEFAULT].calibrate_confidences(r.calibration) for r in results])
    return [
        condition if condition in MISMATCHED_CONDITIONS else f"Table 1 at {condition}",
        *(f"{score.sphere_error_deg.mean():.2f}" for score in scores),
        *(f"{100 * score.is_front_back_confused.mean():.1f}" for score in scores),
        f"{is_correct.mean():.2f}",
        *(f"{confidences[mask].mean():.2f}" if mask.any() else "" for mask in (is_correct, ~is_correct)),
    ]
