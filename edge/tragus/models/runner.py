"""Runs a model's int8 network on LiteRT, one block at a time."""

import ctypes
import math
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from tragus._support.quiet import suppress_stderr
from tragus.dsp.fixed_point import scale_int8
from tragus.errors import InputError
from tragus.features.settings import Features
from tragus.models.aperture import compute_log_aperture
from tragus.models.tensors import VALUES_PER_DIRECTION
from tragus.models.tflite import Model, ModelInfo

_OUTPUT_NAME = "answer"


class Network:
    """A model's network with its recurrent state. A network of frames has none, and one logit for each direction.

    Write a block's features into `inputs` and call `run_block`, or give `run_sequence` many blocks at once.
    """

    def __init__(self, model: Model) -> None:
        try:
            with suppress_stderr():
                self._interpreter = Interpreter(model_content=model.content, num_threads=1)
                self._interpreter.allocate_tensors()
            details = self._interpreter.get_input_details() + self._interpreter.get_output_details()
            self._tensor_details = {tensor["name"]: tensor for tensor in details}
            self._map_tensors(model.info)
        except (ValueError, RuntimeError, LookupError) as error:
            raise InputError(f"LiteRT cannot run the model {model.info.name}: {error}") from error
        self.reset()

    def reset(self) -> None:
        for _, next_state in self._states.values():
            next_state.fill(0)

    def reset_vad_state(self) -> None:
        _, next_state = self._states["voice_state"]
        next_state.fill(0)

    def decay_direction_state(self, factor: float) -> None:
        _, next_state = self._states["direction_state"]
        scale_int8(next_state, factor)

    def run_block(self) -> np.ndarray:
        """Return the float32 output for `inputs`, in a buffer that the next call overwrites."""
        for state, next_state in self._state_buffers:
            state[:] = next_state
        self._interpreter.invoke()
        return self._dequantized.take(self._output_int8, None, self._output, "wrap")

    def run_sequence(self, features: Features) -> np.ndarray:
        """Return the float32 (blocks, outputs) for `features` that have a row for each block."""
        return self._dequantized.take(self.run_sequence_int8(features))

    def run_sequence_int8(self, features: Features) -> np.ndarray:
        outputs = np.empty((len(features.ccf), len(self._output)), np.int8)
        for index in range(len(outputs)):
            for tensor, rows in zip(self.inputs, features, strict=True):
                tensor[:] = rows[index]
            self.run_block()
            outputs[index] = self._output_int8
        return outputs

    def _map_tensors(self, info: ModelInfo) -> None:
        shapes = info.front_end.shapes
        direction_count = len(info.azimuths_deg)
        is_compact = info.kind == "compact"
        self.inputs = Features(
            ccf=self._map_tensor("ccf", shapes["ccf"]),
            ild=self._map_tensor("ild", shapes["ild"]),
            levels=self._map_tensor("levels", shapes["levels"]) if is_compact else np.zeros(shapes["levels"], np.int8),
        )
        has_aperture_input = "size" in self._tensor_details  # from format 3 on
        self.log_aperture = self._map_tensor("size", (1,)) if has_aperture_input else np.zeros(1, np.int8)
        self.log_aperture[:] = compute_log_aperture(info.front_end)

        output_size = 1 + VALUES_PER_DIRECTION * direction_count if is_compact else direction_count
        self._output_int8 = self._map_tensor(_OUTPUT_NAME, (output_size,))
        self._output = np.empty(output_size, np.float32)
        quantization = self._tensor_details[_OUTPUT_NAME]["quantization_parameters"]
        codes = np.arange(256).astype(np.int8)  # 0 to 127 and then -128 to -1, so that a code indexes its own value
        values = (codes - float(quantization["zero_points"][0])) * float(quantization["scales"][0])
        self._dequantized = values.astype(np.float32)

        self._states: dict[str, tuple[np.ndarray, np.ndarray]] = {}  # each state input, and the output that feeds it
        for name, details in self._tensor_details.items():
            if f"next_{name}" in self._tensor_details:
                shape = tuple(details["shape"][1:])
                self._states[name] = self._map_tensor(name, shape), self._map_tensor(f"next_{name}", shape)
        # A memoryview is copied in a third of the time that an array takes.
        self._state_buffers = [(state.data, next_state.data) for state, next_state in self._states.values()]

    def _map_tensor(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """Return the memory of an int8 tensor of shape (1, *shape), which does not move once it is allocated.

        `set_tensor` and `get_tensor` would add 5% to a block, and `invoke` refuses to run while an array from `tensor`
        is alive. So the memory is mapped by its address.
        """
        details = self._tensor_details[name]
        if details["dtype"] != np.int8 or tuple(details["shape"]) != (1, *shape):
            raise ValueError(f"its {name} does not match its description")
        address = self._interpreter.tensor(details["index"])().ctypes.data
        memory: Any = (ctypes.c_int8 * math.prod(shape)).from_address(address)
        memory.owner = self._interpreter  # so that no array outlives its memory
        return np.frombuffer(memory, np.int8).reshape(shape)
