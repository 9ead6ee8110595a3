"""`tragus wu2020`."""

from argparse import Namespace

from tragus._support.files import write_text
from tragus.errors import require
from tragus_training._support.process import configure_allocator
from tragus_training.papers.wu2020.blocks import BlockCorpus
from tragus_training.papers.wu2020.experiment import Experiment
from tragus_training.papers.wu2020.rows import BUDGETS, ROWS
from tragus_training.papers.wu2020.tables import format_tables


def run(options: Namespace) -> None:
    for name in options.rows or ():
        require(name in ROWS, f"--rows has {name}, but the rows are {', '.join(ROWS)}")
    experiment = Experiment(BlockCorpus(options.data), options.out, BUDGETS[options.budget], options.bfloat16)
    configure_allocator()
    experiment.run_rows(options.rows or ROWS)
    text = format_tables(experiment.load_scores(), experiment.corpus.rooms)
    write_text(options.out / "tables.md", text)
    print(text)
