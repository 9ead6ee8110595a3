"""The experiment's accuracies as Markdown, with the published ones."""

from collections.abc import Iterable
from statistics import fmean
from typing import Any

from tragus_training.acoustics.shoebox import Shoebox
from tragus_training.evaluation.report import format_markdown_table
from tragus_training.papers.wu2020.rows import PUBLISHED_ACCURACIES, ROWS, SWEEP, SWEEP_SNRS_DB

Scores = dict[str, dict[str, Any]]  # by row name: the contents of scores.json
_TITLES = {"noise": "Table 2: accuracy in noise, %", "rooms": "Table 3: accuracy in rooms, %"}


def format_tables(scores: Scores, rooms: Iterable[Shoebox]) -> str:
    sections = [f"### {title}\n\n{_format_accuracy_table(scores, table)}" for table, title in _TITLES.items()]
    measurements = ", ".join(f"{room.measure_rt60_s():.2f} s at {room.measure_drr_db():.1f} dB" for room in rooms)
    sections.append(f"The rooms have an RT60 and DRR of {measurements}.")
    rows = []
    for name in filter(scores.__contains__, SWEEP):
        accuracies = [f"{accuracy:.1f}" for accuracy in scores[name]["sweep"].values()]
        rows.append([f"{ROWS[name].entropy_lambda:g}", f"{scores[name]['frames']:,}", *accuracies])
    if rows:
        sections.append("### Lambda: accuracy on validation blocks, %")
        sections.append(format_markdown_table(["Lambda", "Frames", *SWEEP_SNRS_DB], rows))
    return "\n\n".join(sections) + "\n"


def _format_accuracy_table(scores: Scores, table: str) -> str:
    rows = []
    conditions: dict[str, float] = {}
    for name in (name for name in scores if table in scores[name]):
        conditions = scores[name][table]
        accuracies = [fmean(conditions.values()), *conditions.values()]
        rows.append([ROWS[name].title, f"{scores[name]['frames']:,}", *(f"{accuracy:.1f}" for accuracy in accuracies)])
        if published := PUBLISHED_ACCURACIES[table].get(name):
            rows.append(["*the paper's*", "", *(f"*{value}*" for value in published.split())])
    return format_markdown_table(["Network", "Frames", "Mean", *conditions], rows)
