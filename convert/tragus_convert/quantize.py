"""Full-integer quantization of one step of a Keras network to a TFLite flatbuffer."""

import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from tragus._support.quiet import suppress_stderr
from tragus.models.tensors import INPUT_SCALES, STATE_SCALE
from tragus_convert import flatbuffer

Arrays = dict[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]
Step = Callable[[dict[str, Any]], dict[str, Any]]


def quantize_network(network: keras.Model, step: Step, shapes: Shapes, sequences: Iterable[Arrays]) -> schema.ModelT:
    """Convert one step of `network`, with activation ranges calibrated on `sequences`.

    Args:
        network: The owner of the weights that `step` uses.
        step: A function from named inputs to named outputs, each a batch of one. An input that is not a feature is
            a recurrent state, which the output `next_NAME` feeds.
        shapes: The shape of each input, without the batch axis.
        sequences: The int8 features by name, with a row for each block. Each sequence starts from a zero state.
    """
    specification = {name: tf.TensorSpec((1, *shape), name=name) for name, shape in shapes.items()}
    traced_step = tf.function(lambda inputs: step(inputs), input_signature=[specification], autograph=False)
    examples = chain.from_iterable(_iterate_step_inputs(sequence, traced_step, shapes) for sequence in sequences)
    extremes = [_make_extreme_inputs(code, shapes) for code in (-128, 127)]

    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(), suppress_stderr():
        # TensorFlow's converter calibrates through its own deprecated interpreter.
        warnings.filterwarnings("ignore", r"\s*Warning: tf\.lite\.Interpreter is deprecated", UserWarning)
        module = tf.Module()
        module.weights = [variable.value for variable in network.variables]
        tf.saved_model.save(module, directory, signatures=traced_step)
        converter = tf.lite.TFLiteConverter.from_saved_model(directory)
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: chain(examples, extremes)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = tf.int8
        converter.inference_output_type = tf.int8
        converted = schema.ModelT.InitFromPackedBuf(converter.convert())

    flatbuffer.requantize_states(converted)
    flatbuffer.fuse_standalone_relus(converted)
    flatbuffer.drop_unused_operators(converted)
    flatbuffer.strip_tensor_names(converted)
    return converted


def _iterate_step_inputs(sequence: Arrays, step: Step, shapes: Shapes) -> Iterator[Arrays]:
    """Yield the float inputs of each block, with the states that result from the blocks before it."""
    feature_names = [name for name in shapes if name in INPUT_SCALES]
    states = {name: np.zeros((1, *shape), np.float32) for name, shape in shapes.items() if name not in feature_names}
    for block_index in range(len(sequence[feature_names[0]])):
        features = {name: sequence[name][block_index, None] * np.float32(INPUT_SCALES[name]) for name in feature_names}
        inputs = features | states
        yield inputs
        if states:
            outputs = step(inputs)
            states = {name: outputs[f"next_{name}"].numpy().clip(-1, 1) for name in states}


def _make_extreme_inputs(code: int, shapes: Shapes) -> Arrays:
    """Return zero inputs whose first elements are the real value of int8 `code`.

    Calibrating on both ends of int8 makes the converter choose the front end's scales and a zero point of 0.
    """
    inputs = {name: np.zeros((1, *shape), np.float32) for name, shape in shapes.items()}
    for name, values in inputs.items():
        values.flat[0] = code * INPUT_SCALES.get(name, STATE_SCALE)
    return inputs
