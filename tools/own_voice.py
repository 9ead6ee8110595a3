"""Train or evaluate the weights of tragus.own_voice. docs/own-voice.md describes the results and the data.

python tools/own_voice.py learn DATA      # replaces the bundled weights
python tools/own_voice.py measure DATA    # prints the results table, from held-out scenes
"""

import argparse
import logging
from pathlib import Path

import numpy as np

from tragus._support.files import replace_atomically
from tragus.own_voice.weights import WEIGHTS_PATH
from tragus_training._support.process import configure_allocator, initialize_keras
from tragus_training.evaluation.own_voice import format_own_voice_table
from tragus_training.learning.own_voice.examples import make_examples

SEED = 5


def train_weights(data_directory: Path) -> None:
    examples = make_examples(data_directory, valid=False)
    initialize_keras()
    from tragus_training.learning.own_voice.training import train_own_voice_weights

    weights = train_own_voice_weights(examples, SEED)
    with replace_atomically(WEIGHTS_PATH) as temporary_path:
        np.save(temporary_path, weights)


def print_results(data_directory: Path) -> None:
    print(format_own_voice_table(make_examples(data_directory, valid=True)))


if __name__ == "__main__":
    actions = {"learn": train_weights, "measure": print_results}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=actions)
    parser.add_argument("data", type=Path)
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    configure_allocator()
    actions[options.action](options.data)
