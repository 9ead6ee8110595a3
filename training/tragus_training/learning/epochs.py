"""The epoch loop, with checkpoints, validation and early stopping."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from tqdm import tqdm

from tragus_training.data.run_directory import BestEpoch, Checkpoint, RunDirectory

log = logging.getLogger(__name__)

Batch = tuple[Any, Any]  # inputs and targets


def run_epochs(
    run: RunDirectory,
    network: keras.Model,
    epoch_count: int,
    steps_per_epoch: int,
    generate_batches: Callable[[np.random.Generator], Iterator[Batch]],
    seed: int,
    validate: Callable[[], float] | None = None,
    patience: int | None = None,
) -> None:
    """Train a compiled network, resuming from the run's checkpoint if it has one.

    With `patience`, save the best weights, and stop once `validate` has not improved for that many epochs.
    """
    optimizer = network.optimizer
    optimizer.build(network.trainable_variables)
    last_epoch = 0
    if checkpoint := run.load_checkpoint():
        last_epoch = checkpoint.epoch
        log.info("resuming after epoch %d", last_epoch)
        network.set_weights(checkpoint.weights)
        optimizer.set_weights(checkpoint.optimizer)

    for epoch in range(last_epoch + 1, epoch_count + 1):
        best = run.load_best_epoch()
        if patience and best and epoch > best.epoch + patience:
            break
        batches = generate_batches(np.random.default_rng([seed, epoch]))
        with tqdm(batches, f"epoch {epoch} of {epoch_count}", steps_per_epoch, unit="batch", mininterval=1) as progress:
            history = network.fit(iter(progress), steps_per_epoch=steps_per_epoch, shuffle=False, verbose=0)
        log.info("training loss %.4f", history.history["loss"][0])
        if validate:
            error = validate()
            if patience and not (best and best.error <= error):
                run.save_best_epoch(BestEpoch(epoch, error, network.get_weights()))
        optimizer_state = [keras.ops.convert_to_numpy(variable) for variable in optimizer.variables]
        run.save_checkpoint(Checkpoint(epoch, network.get_weights(), optimizer_state))
