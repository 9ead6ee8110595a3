"""Graph rewrites of a converted TFLite flatbuffer, and its serialization with Tragus metadata."""

import copy
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tragus.models.tflite import Model, ModelInfo, write_checksum

Flatbuffer = Any  # a schema.ModelT, whose generated type hints make every field optional

_METADATA_NAME = b"tragus"


def pack_model(network: Flatbuffer, info: ModelInfo) -> bytes:
    """Serialize `network` as a model file, with `info` replacing any Tragus metadata that it has."""
    metadata_buffer = schema.BufferT(data=np.frombuffer(info.encode_metadata(), np.uint8))
    tagged = copy.copy(network)
    tagged.buffers = list(network.buffers)
    existing_indices = [entry.buffer for entry in network.metadata if entry.name == _METADATA_NAME]
    if existing_indices:
        tagged.buffers[existing_indices[0]] = metadata_buffer
    else:
        tagged.metadata = [*network.metadata, schema.MetadataT(name=_METADATA_NAME, buffer=len(network.buffers))]
        tagged.buffers.append(metadata_buffer)
    builder = flatbuffers.Builder()
    builder.Finish(tagged.Pack(builder), file_identifier=b"TFL3")
    return write_checksum(bytes(builder.Output()))


def serialize_model(model: Model) -> bytes:
    """Serialize a model whose `info` may differ from the metadata in its `content`."""
    return pack_model(schema.ModelT.InitFromPackedBuf(model.content), model.info)


def requantize_states(network: Flatbuffer) -> None:
    """Give each state output its input's scale and zero point, so that the caller can copy it back unchanged."""
    graph = network.subgraphs[0]
    (signature,) = network.signatureDefs
    code = schema.BuiltinOperator.QUANTIZE
    network.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code, version=2))
    quantize_opcode = len(network.operatorCodes) - 1
    inputs = {binding.name.decode(): graph.tensors[binding.tensorIndex] for binding in signature.inputs}
    for binding in signature.outputs:
        if state_input := inputs.get(binding.name.decode().removeprefix("next_")):
            graph.tensors.append(copy.copy(state_input))
            requantized_index = len(graph.tensors) - 1
            graph.operators.append(schema.OperatorT(quantize_opcode, [binding.tensorIndex], [requantized_index]))
            binding.tensorIndex = requantized_index
    graph.outputs = [binding.tensorIndex for binding in signature.outputs]


def fuse_standalone_relus(network: Flatbuffer) -> None:
    """Replace each standalone ReLU by an ADD of zero with a fused ReLU.

    XNNPACK has no standalone int8 ReLU, so each would split the delegated graph and slow it down.
    """
    graph = network.subgraphs[0]
    codes = [code.builtinCode for code in network.operatorCodes]
    for operator in graph.operators:
        if codes[operator.opcodeIndex] != schema.BuiltinOperator.RELU:
            continue
        zero = copy.copy(graph.tensors[operator.inputs[0]])
        network.buffers.append(schema.BufferT(data=np.array(zero.quantization.zeroPoint, np.int8).view(np.uint8)))
        zero.shape = [1]
        zero.buffer = len(network.buffers) - 1
        graph.tensors.append(zero)
        operator.inputs = [operator.inputs[0], len(graph.tensors) - 1]
        operator.opcodeIndex = codes.index(schema.BuiltinOperator.ADD)
        operator.builtinOptionsType = schema.BuiltinOptions.AddOptions
        operator.builtinOptions = schema.AddOptionsT(schema.ActivationFunctionType.RELU)


def drop_unused_operators(network: Flatbuffer) -> None:
    """Remove the operator codes that no operator uses, which firmware would otherwise have to link."""
    operators = network.subgraphs[0].operators
    used_opcodes = sorted({operator.opcodeIndex for operator in operators})
    network.operatorCodes = [network.operatorCodes[index] for index in used_opcodes]
    for operator in operators:
        operator.opcodeIndex = used_opcodes.index(operator.opcodeIndex)


def strip_tensor_names(network: Flatbuffer) -> None:
    """Name the inputs and outputs as the signature does, and clear the other names, which are a fifth of the file."""
    tensors = network.subgraphs[0].tensors
    (signature,) = network.signatureDefs
    for tensor in tensors:
        tensor.name = ""
    for binding in (*signature.inputs, *signature.outputs):
        tensors[binding.tensorIndex].name = binding.name
