"""The rows of the paper's tables, their published accuracies, and the training budgets."""

from dataclasses import dataclass

TRAIN_VALID_RATIO = 9  # as in the paper


@dataclass(frozen=True)
class Row:
    """The field names are stored in run.json."""

    title: str
    design: str  # a key of `networks.DESIGNS`, or "compact"
    entropy_lambda: float = 0.0


@dataclass(frozen=True)
class Budget:
    """The same for each of the paper's networks, so that their rows are comparable."""

    block_count: int  # for training
    test_block_count: int  # for each condition
    frames_per_epoch: int
    max_epoch_count: int
    compact_epoch_count: int  # passes through every block


BUDGETS = {
    "paper": Budget(52_369, 936, frames_per_epoch=20 * 52_369, max_epoch_count=100, compact_epoch_count=40),
    "small": Budget(52_369, 111, frames_per_epoch=40_000, max_epoch_count=5, compact_epoch_count=12),
    "trial": Budget(370, 37, frames_per_epoch=1_280, max_epoch_count=1, compact_epoch_count=1),
}

# The paper does not give its ablations' lambda. They use its best value, 0.9, and the baselines use 0.
ROWS = {
    "multiscale": Row("Multiscale, lambda 0.9", "multiscale", 0.9),
    "multiscale-0": Row("Multiscale, lambda 0", "multiscale"),
    "regular": Row("Regular CNN", "regular", 0.9),
    "dilation-2": Row("Dilation 2", "dilation-2", 0.9),
    "dilation-5": Row("Dilation 5", "dilation-5", 0.9),
    "cascaded": Row("Cascaded", "cascaded", 0.9),
    "mlp": Row("MLP", "mlp"),
    "dnn": Row("DNN for each band", "dnn"),
    "compact": Row("Compact, anechoic training", "compact"),
    "compact-rooms": Row("Compact, also trained in rooms", "compact"),
    "multiscale-0.5": Row("Multiscale, lambda 0.5", "multiscale", 0.5),
    "multiscale-0.99": Row("Multiscale, lambda 0.99", "multiscale", 0.99),
}
SWEEP = ("multiscale-0", "multiscale-0.5", "multiscale", "multiscale-0.99")  # by increasing lambda
SWEEP_ONLY = ("multiscale-0.5", "multiscale-0.99")
SWEEP_SNRS_DB = {"-15 dB": -15, "-10 dB": -10}  # between chance and the ceiling, where the rows can differ

# Accuracy in percent: the mean, then each condition in the order of `blocks.BlockCorpus`.
PUBLISHED_ACCURACIES = {
    "noise": {
        "mlp": "83.77 62.93 53.21 67.41 72.65 71.37 82.37 81.62 86.75 95.51 89.42 96.26 99.15 98.18 99.89 99.89",
        "dnn": "82.56 43.16 38.25 53.42 70.30 57.16 86.32 97.65 92.31 100 99.89 99.89 100 100 100 100",
        "regular": "84.65 54.38 41.99 65.60 73.61 69.76 86.43 89.96 90.81 99.04 98.72 99.79 99.79 99.89 100 100",
        "dilation-2": "87.46 45.30 54.17 75.75 70.94 77.67 97.76 97.33 93.59 99.68 99.89 99.89 100 100 100 100",
        "dilation-5": "90.14 62.61 54.17 80.34 83.55 75.85 99.15 97.86 98.61 100 100 100 100 100 100 100",
        "cascaded": "89.62 57.05 54.38 87.61 76.92 76.50 99.25 95.51 97.22 100 99.79 100 100 100 100 100",
        "multiscale-0": "89.34 59.83 47.54 78.63 84.19 74.47 98.61 98.40 98.50 100 100 100 100 100 100 100",
        "multiscale": "91.85 68.16 56.62 90.06 86.00 80.24 99.36 98.61 98.72 100 100 100 100 100 100 100",
    },
    "rooms": {
        "mlp": "28.87 43.24 24.46 33.42 24.19 23.84 24.05",
        "dnn": "67.69 92.14 78.11 74.94 53.51 63.81 43.65",
        "regular": "61.40 85.26 79.73 58.23 52.16 49.40 43.65",
        "dilation-2": "57.69 77.15 75.41 56.02 50.14 43.74 43.65",
        "dilation-5": "84.03 94.59 89.46 92.14 75.95 86.62 65.41",
        "cascaded": "73.16 91.15 77.84 84.52 56.62 79.25 49.59",
        "multiscale-0": "78.86 93.12 87.97 83.78 71.08 76.50 60.68",
        "multiscale": "83.48 94.59 89.05 90.66 77.70 85.08 63.81",
    },
}
