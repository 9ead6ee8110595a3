"""The plots of an evaluation report."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tragus._support.files import replace_atomically
from tragus_training.evaluation.scoring import Score

BIN_EDGES = {  # of the variables that the error is broken down by
    "angle_deg": np.arange(-187.5, 188, 15),
    "snr_db": np.array([-10, 0, 5, 10, 15, 25, 45]),
    "rt60_s": np.array([0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.2]),
}
_PANEL_INCHES = 4
_CONFUSION_STEP_DEG = 5


def compute_error_curve(score: Score, variable: str) -> list[tuple[float, float]]:
    """Return the mean of `variable` and the mean error in each of its non-empty BIN_EDGES."""
    single = score.select_blocks(score.is_single_talker)
    values = single.truth["azimuth_deg"][:, 0] if variable == "angle_deg" else single.truth["scene"][variable]
    masks = [(values >= low) & (values < high) for low, high in pairwise(BIN_EDGES[variable])]
    points = [(values[mask].mean(), single.error_deg[mask].mean()) for mask in masks if mask.any()]
    return [(round(float(value), 2), round(float(error_deg), 2)) for value, error_deg in points]


def plot_errors(scores: Mapping[str, Score]) -> Figure:
    """Plot a panel for each known variable, with a line for each method."""
    first_score = next(iter(scores.values()))
    variables = [variable for variable in BIN_EDGES if compute_error_curve(first_score, variable)] or ["angle_deg"]
    figure = _create_panels(len(variables))
    for variable, axes in zip(variables, figure.axes, strict=True):
        for name, score in scores.items():
            values, errors_deg = np.reshape(compute_error_curve(score, variable), (-1, 2)).T
            axes.plot(values, errors_deg, "o-", label=name)
        axes.set(xlabel=variable, ylabel="mean error (degrees)", ylim=(0, None))
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    return figure


def plot_confusion(scores: Mapping[str, Score]) -> Figure:
    """Plot each method's confusion matrix, on a square-root scale that shows rare errors."""
    figure = _create_panels(len(scores))
    for (name, score), axes in zip(scores.items(), figure.axes, strict=True):
        single = score.select_blocks(score.is_single_talker)
        limit_deg = (180 if score.is_full_circle else 90) + _CONFUSION_STEP_DEG / 2
        edges = np.arange(-limit_deg, limit_deg + 1, _CONFUSION_STEP_DEG)
        counts, _, _ = np.histogram2d(single.angles_deg[:, 0], single.truth["azimuth_deg"][:, 0], [edges, edges])
        axes.pcolormesh(edges, edges, np.sqrt(counts / counts.sum(axis=0).clip(1)), cmap="Blues", vmin=0, vmax=1)
        axes.set(title=name, xlabel="true angle (degrees)", ylabel="reported angle", aspect=1)
    return figure


def plot_reliability(score: Score) -> Figure:
    counts, confidences, accuracies = score.compute_reliability()
    figure = _create_panels(1)
    (axes,) = figure.axes
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.scatter(confidences, accuracies, s=20 * np.log10(1 + counts))
    axes.set(xlabel="confidence", ylabel="fraction within 10 degrees", aspect=1)
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    with replace_atomically(path) as temporary_path:
        figure.savefig(temporary_path)


def _create_panels(count: int) -> Figure:
    figure = Figure(figsize=(_PANEL_INCHES * count, _PANEL_INCHES), layout="constrained")
    figure.subplots(1, count)
    return figure
