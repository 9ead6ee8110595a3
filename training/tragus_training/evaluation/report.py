"""Formats an evaluation's scores, and writes the files of `--out`."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from tragus._support.files import format_path, write_text
from tragus.geometry import fold_deg, wrap_deg
from tragus.models.array import ArrayModel, Coverage
from tragus.models.loading import AnyModel
from tragus.models.tflite import Model, read_model_file
from tragus.outputs.text import quote_csv_path
from tragus_training.data.recordings import LabeledRecording
from tragus_training.evaluation import plots
from tragus_training.evaluation.baselines import BaselineConfig
from tragus_training.evaluation.evaluate import TRAGUS
from tragus_training.evaluation.scoring import Score

_RESULTS = "results.json"
_RECORDINGS = "recordings.csv"
_PLOTS = ("errors.png", "confusion.png", "reliability.png")
FILE_NAMES = (_RESULTS, _RECORDINGS, *_PLOTS)

_NAME_WIDTH = 26
_COLUMN_WIDTH = 10


def format_metrics_table(scores: Mapping[str, Score]) -> str:
    """Return a row for each metric that is defined for Tragus, with a column for each method."""
    columns = {method: score.summarize_metrics() for method, score in scores.items()}
    rows = {"": list(columns)}
    for name in columns[TRAGUS]:
        rows[name] = [f"{metrics[name]:.2f}" if name in metrics else "-" for metrics in columns.values()]
    lines = [name.ljust(_NAME_WIDTH) + "".join(text.rjust(_COLUMN_WIDTH) for text in row) for name, row in rows.items()]
    return "\n".join(lines)


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(fields)} |" for fields in (header, ["---"] * len(header), *rows))


def describe_methods(model: AnyModel, baselines: Mapping[str, BaselineConfig], path: str | None = None) -> dict:
    """Return what reproducing an evaluation needs. A 3-D model does not keep its bytes, so it needs its `path`."""
    network = model.load_pair_model(model.pairs[0]) if isinstance(model, ArrayModel) else model
    content = network.content if isinstance(network, Model) else read_model_file(str(path))[0]
    return {
        "model": model.info.name,
        "geometry": model.info.geometry.description,
        "model_sha256": hashlib.sha256(content).hexdigest(),
        "baselines": {name: str(config) for name, config in baselines.items()},
    }


def write_results(results: Mapping[str, object], output_directory: Path) -> None:
    write_text(output_directory / _RESULTS, json.dumps(results, indent=1) + "\n")


def write_report(scores: Mapping[str, Score], metadata: Mapping[str, object], output_directory: Path) -> None:
    """Write the metrics with `metadata`, and the plots."""
    results: dict[str, object] = {}
    for method, score in scores.items():
        curves = {f"error_by_{variable}": plots.compute_error_curve(score, variable) for variable in plots.BIN_EDGES}
        results[method] = score.summarize_metrics() | curves
    write_results(results | {"about": metadata}, output_directory)
    figures = plots.plot_errors(scores), plots.plot_confusion(scores), plots.plot_reliability(scores[TRAGUS])
    for figure, file_name in zip(figures, _PLOTS, strict=True):
        plots.save_figure(figure, output_directory / file_name)


def write_recordings_table(
    recordings: Sequence[LabeledRecording],
    scores_by_recording: Sequence[Mapping[str, Score]],
    coverage: Coverage,
    output_directory: Path,
) -> None:
    """Write a row for each recording, with each method's median angle and mean error."""
    columns = [f"{method} {name}" for method in scores_by_recording[0] for name in ("angle_deg", "error_deg")]
    rows = [["file", "true_deg", *columns, f"{TRAGUS} circle_error_deg"]]
    for recording, scores in zip(recordings, scores_by_recording, strict=True):
        label_deg = wrap_deg(float(recording.label.azimuths_deg[0]) - coverage.axis_deg)
        true_deg = round(label_deg if coverage.is_full_circle else fold_deg(label_deg), 3)
        row = [quote_csv_path(format_path(recording.path)), f"{true_deg:g}" if recording.is_static else ""]
        for score in scores.values():
            single = score.select_blocks(score.is_single_talker)
            has_speech = len(single.truth) > 0
            row.append(f"{_compute_median_deg(single, true_deg):.1f}" if has_speech and recording.is_static else "")
            row.append(f"{single.error_deg.mean():.2f}" if has_speech else "")
        rows.append([*row, str(scores[TRAGUS].summarize_metrics().get("circle_error_deg", ""))])
    write_text(output_directory / _RECORDINGS, "".join(",".join(row) + "\n" for row in rows))


def _compute_median_deg(score: Score, true_deg: float) -> float:
    """Return the median of the main source's angle, on a circle that is cut opposite `true_deg`."""
    return wrap_deg(true_deg + float(np.median(wrap_deg(score.angles_deg[:, 0] - true_deg))))
