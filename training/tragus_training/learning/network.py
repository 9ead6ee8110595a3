"""The compact network: a VAD branch and a DOA branch.

They share no weights, so either can be trained while the other is frozen.
"""

from collections.abc import Iterator
from typing import Any

import keras
from keras import ops

from tragus.errors import require
from tragus.features.settings import FrontEndSettings
from tragus.models.tensors import INPUT_SCALES
from tragus_training.data.run_directory import Weights
from tragus_training.learning.doa import CONTEXT_STATE_SIZE, DIRECTION_STATE_SIZE, DoaNetwork
from tragus_training.learning.layers import Tensor
from tragus_training.learning.vad import VAD_STATE_SIZE, VadNetwork

Tensors = dict[str, Tensor]  # by TFLite tensor name

# Each branch's layer name, which is also the prefix of its stored weight names.
VAD = "speech"
DOA = "directions"
BRANCHES = (VAD, DOA)


class CompactNetwork(keras.Model):
    """The network over whole scenes, each from a zero state. `run_step` is the form that is exported."""

    def __init__(self, settings: FrontEndSettings) -> None:
        super().__init__(name="compact")
        direction_count = len(settings.lags_samples)
        self.input_shapes = settings.shapes | {"size": (1,)}
        self.state_sizes = {
            "voice_state": VAD_STATE_SIZE,
            "context_state": CONTEXT_STATE_SIZE,
            "direction_state": direction_count * DIRECTION_STATE_SIZE,
        }
        self.vad = VadNetwork(settings.shapes["levels"][-1], name=VAD)
        self.doa = DoaNetwork(settings.band_count, direction_count, name=DOA)
        self({name: ops.zeros((2, 1, *shape), "int8") for name, shape in self.input_shapes.items()})

    def call(self, inputs: Tensors) -> Tensor:
        """Map int8 (scenes, blocks, ...) inputs to (scenes, blocks, outputs)."""
        scene_count, block_count = inputs["levels"].shape[:2]
        states = {name: ops.zeros((scene_count, size)) for name, size in self.state_sizes.items()}
        output = self.run_step(dequantize_inputs(inputs) | states)["answer"]
        return ops.reshape(output, (scene_count, block_count, -1))

    def run_step(self, inputs: Tensors) -> Tensors:
        """Return the output, in the layout that tragus.models.runner reads, and the next states."""
        vad_output, vad_states = self.run_branch(VAD, inputs)
        doa_output, doa_states = self.run_branch(DOA, inputs)
        next_states = {f"next_{name}": state for name, state in (vad_states | doa_states).items()}
        return {"answer": ops.concatenate([vad_output, doa_output], axis=-1), **next_states}

    def run_branch(self, branch: str, inputs: Tensors, *, training: bool = False) -> tuple[Tensor, Tensors]:
        """Return one branch's output and next states."""
        if branch == VAD:
            logit, vad_state = self.vad(inputs["levels"], inputs["voice_state"], training=training)
            return logit, {"voice_state": vad_state}
        names = ("ccf", "ild", "levels", "size", "context_state", "direction_state")
        output, context_state, direction_state = self.doa(*(inputs[name] for name in names))
        return output, {"context_state": context_state, "direction_state": direction_state}

    def get_named_weights(self, branches: tuple[str, ...] = BRANCHES) -> Weights:
        return {
            name: variable.numpy()
            for branch in branches
            for name, variable in _iterate_variables(self.get_layer(branch), branch)
        }

    def set_named_weights(self, weights: Weights, branches: tuple[str, ...] = BRANCHES) -> None:
        for branch in branches:
            for name, variable in _iterate_variables(self.get_layer(branch), branch):
                advice = "train both branches, or set schedule.start_from to a model"
                require(name in weights, f"the run has no trained {branch} branch ({name} is missing); {advice}")
                variable.assign(weights[name])


def dequantize_inputs(inputs: Tensors) -> Tensors:
    """Convert int8 (scenes, blocks, ...) inputs to float (scenes * blocks, ...)."""
    return {
        name: ops.reshape(ops.cast(inputs[name], "float32") * scale, (-1, *inputs[name].shape[2:]))
        for name, scale in INPUT_SCALES.items()
        if name in inputs
    }


def _iterate_variables(layer: Any, path: str) -> Iterator[tuple[str, keras.Variable]]:
    """Yield each weight under `layer` with its stored name: the layer names from `path` down, joined by slashes."""
    for variable in layer._trainable_variables:
        yield f"{path}/{variable.name}", variable
    for sublayer in layer._layers:
        yield from _iterate_variables(sublayer, f"{path}/{sublayer.name}")
