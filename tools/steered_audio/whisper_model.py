"""Runs openai/whisper-base on one CPU thread with CTranslate2. Its own converter would need PyTorch."""

import json
import tempfile
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np
from faster_whisper.feature_extractor import FeatureExtractor
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

_MODEL_NAME = "openai/whisper-base"
_PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>"]
_MAX_TOKEN_COUNT = 2 * 180  # CTranslate2 generates half of this at most
_RMS_LEVEL = 0.05


class Recognizer:
    """Greedy English decoding in int8. Timestamps are on, since without them Whisper often stops at a pause."""

    def __init__(self) -> None:
        directory = Path(snapshot_download(_MODEL_NAME, allow_patterns=["*.safetensors", "*.json"]))
        self._tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
        self._extractor = FeatureExtractor()
        with tempfile.TemporaryDirectory() as converted_directory:
            _convert_model(directory, self._tokenizer).save(converted_directory)
            self._model = ctranslate2.models.Whisper(converted_directory, compute_type="int8", intra_threads=1)

    def transcribe_audio(self, audio: np.ndarray) -> str:
        """Transcribe up to 30 s of mono audio at 16 kHz."""
        padded = np.zeros(self._extractor.n_samples, np.float32)
        padded[: len(audio)] = audio * _RMS_LEVEL / audio.std()
        features = np.ascontiguousarray(self._extractor(padded, padding=0)[None])
        view = ctranslate2.StorageView.from_array(features)
        (result,) = self._model.generate(view, [_PROMPT], beam_size=1, max_length=_MAX_TOKEN_COUNT)
        end_id = self._tokenizer.token_to_id("<|endoftext|>")
        return self._tokenizer.decode([token_id for token_id in result.sequences_ids[0] if token_id < end_id])


def _convert_model(directory: Path, tokenizer: Tokenizer) -> Any:
    config = json.loads((directory / "config.json").read_bytes())
    generation = json.loads((directory / "generation_config.json").read_bytes())
    tensors = load_file(directory / "model.safetensors")

    def set_linear(layer: Any, *names: str) -> None:
        weights = [tensors[f"{name}.weight"] for name in names]
        biases = [tensors.get(f"{name}.bias", np.zeros(len(weights[0]), np.float32)) for name in names]
        layer.weight = np.concatenate(weights)
        layer.bias = np.concatenate(biases)

    def set_norm(layer: Any, name: str) -> None:
        layer.gamma = tensors[f"{name}.weight"]
        layer.beta = tensors[f"{name}.bias"]

    def set_attention(layer: Any, name: str, projection_groups: tuple[str, ...]) -> None:
        for linear, group in zip(layer.linear, (*projection_groups, "out"), strict=True):
            set_linear(linear, *(f"{name}.{projection}_proj" for projection in group.split()))
        set_norm(layer.layer_norm, f"{name}_layer_norm")

    sizes = (config[f"{side}_{size}"] for side in ("encoder", "decoder") for size in ("layers", "attention_heads"))
    spec = ctranslate2.specs.WhisperSpec(*sizes)
    for stack, prefix in ((spec.encoder, "model.encoder"), (spec.decoder, "model.decoder")):
        stack.position_encodings.encodings = tensors[f"{prefix}.embed_positions.weight"]
        set_norm(stack.layer_norm, f"{prefix}.layer_norm")
        for index, layer in enumerate(stack.layer):
            name = f"{prefix}.layers.{index}"
            set_attention(layer.self_attention, f"{name}.self_attn", ("q k v",))
            if stack is spec.decoder:
                set_attention(layer.attention, f"{name}.encoder_attn", ("q", "k v"))
            set_linear(layer.ffn.linear_0, f"{name}.fc1")
            set_linear(layer.ffn.linear_1, f"{name}.fc2")
            set_norm(layer.ffn.layer_norm, f"{name}.final_layer_norm")
    set_linear(spec.encoder.conv1, "model.encoder.conv1")
    set_linear(spec.encoder.conv2, "model.encoder.conv2")
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = tensors["model.decoder.embed_tokens.weight"]

    spec.register_vocabulary([tokenizer.id_to_token(index) or f"<|{index}|>" for index in range(config["vocab_size"])])
    spec.config.suppress_ids = generation["suppress_tokens"]
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.validate()
    spec.optimize(quantization="int8")
    return spec
