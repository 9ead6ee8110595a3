"""Inspection of a model file: its operators, tensors and metadata."""

import json
from collections import Counter
from dataclasses import dataclass

from ai_edge_litert import schema_py_generated as schema

from tragus.models.spatial import SpatialModel
from tragus.models.tflite import Model

_OPERATOR_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_TYPE_NAMES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}


@dataclass(frozen=True)
class TensorInfo:
    """An int8 input or output tensor. Its real value is scale * (integer - zero_point)."""

    role: str  # input or output
    index: int  # among the graph's inputs, or its outputs
    name: str
    shape: list[int]
    scale: float
    zero_point: int


def list_io_tensors(model: Model) -> list[TensorInfo]:
    """List the inputs and then the outputs, each in the graph's order."""
    graph = schema.ModelT.InitFromPackedBuf(model.content).subgraphs[0]
    tensors = []
    for role, tensor_indices in (("input", graph.inputs), ("output", graph.outputs)):
        for index, tensor_index in enumerate(tensor_indices):
            tensor = graph.tensors[tensor_index]
            scale = float(tensor.quantization.scale[0])
            zero_point = int(tensor.quantization.zeroPoint[0])
            tensors.append(TensorInfo(role, index, tensor.name.decode(), tensor.shape.tolist(), scale, zero_point))
    return tensors


def count_operators(model: Model) -> Counter[str]:
    """Count the graph's operators by their LiteRT names."""
    flatbuffer = schema.ModelT.InitFromPackedBuf(model.content)
    codes = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in flatbuffer.operatorCodes]
    return Counter(_OPERATOR_NAMES[codes[operator.opcodeIndex]] for operator in flatbuffer.subgraphs[0].operators)


def describe_model(model: Model | SpatialModel) -> str:
    """Summarize the model in a few lines of text."""
    lines = _describe_network(model) if isinstance(model, Model) else _describe_templates(model)
    info = model.info
    provenance = f"calibration: {list(info.calibration)}", f"training: {json.dumps(info.training)}"
    return "\n".join([f"{info.name}: {info.geometry.description}", *lines, *provenance])


def _describe_templates(model: SpatialModel) -> list[str]:
    levels = [f"at {level.snr_db:g} dB: {len(level.cues)} features" for level in model.info.levels]
    return [f"3-D: {len(model.directions)} templates, for the {model.info.estimator} estimator", *levels]


def _describe_network(model: Model) -> list[str]:
    info = model.info
    settings = info.front_end
    lags = settings.lags_samples
    flatbuffer = schema.ModelT.InitFromPackedBuf(model.content)
    graph = flatbuffer.subgraphs[0]
    buffers = [flatbuffer.buffers[tensor.buffer].data for tensor in graph.tensors]
    weight_bytes = sum(len(buffer) for buffer in buffers if buffer is not None)
    lines = [
        f"size: {len(model.content)} bytes, of which {weight_bytes} are weights",
        f"front end: {settings.band_count} bands from {settings.low_hz:g} to {settings.high_hz:g} Hz, "
        f"{len(lags)} lags from {lags[0]:g} to {lags[-1]:g} samples, "
        f"blocks of {settings.block_size} samples",
        f"directions: {len(info.azimuths_deg)}, from {info.azimuths_deg[0]:g} to {info.azimuths_deg[-1]:g} degrees",
        "operators: " + ", ".join(f"{name} x{count}" for name, count in count_operators(model).most_common()),
        "tensor types: " + ", ".join(sorted({_TYPE_NAMES[tensor.type] for tensor in graph.tensors})),
    ]
    for tensor in list_io_tensors(model):
        quantization = f"scale {tensor.scale:.6g}, zero point {tensor.zero_point}"
        lines.append(f"{tensor.role} {tensor.index}: {tensor.name}, int8 {tensor.shape}, {quantization}")
    return lines
