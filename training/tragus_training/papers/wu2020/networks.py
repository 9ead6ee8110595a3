"""The paper's networks. Each maps one frame's CCF and ILD to a logit for each of 37 directions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import keras
from keras import layers, ops

from tragus.features.settings import FrontEndSettings
from tragus_training.learning.grid import AZIMUTHS_DEG

Tensor = Any
_FILTER_COUNT = 64
_HIDDEN_UNIT_COUNT = 128
_LAGS_WITHIN_1_MS = slice(16, 49)


@dataclass(frozen=True)
class ConvStack:
    """The parameters of two consecutive convolutions."""

    dilation: int
    is_pooled: bool
    is_padded: bool = False


@dataclass(frozen=True)
class Design:
    kind: Literal["cnn", "bands", "mlp"] = "cnn"
    ccf_branches: tuple[tuple[ConvStack, ...], ...] = ()  # in parallel
    ild_dilation: int = 2


_DILATION_2 = ConvStack(2, is_pooled=True)
_DILATION_5 = ConvStack(5, is_pooled=False)
DESIGNS = {
    "multiscale": Design(ccf_branches=((_DILATION_2,), (_DILATION_5,))),
    "regular": Design(ccf_branches=((ConvStack(1, is_pooled=True),), (ConvStack(1, is_pooled=False),)), ild_dilation=1),
    "dilation-2": Design(ccf_branches=((_DILATION_2,),)),
    "dilation-5": Design(ccf_branches=((_DILATION_5,),)),
    # The second stack is padded, since its 13 x 5 input is smaller than the dilated kernel.
    "cascaded": Design(ccf_branches=((_DILATION_2, ConvStack(5, is_pooled=False, is_padded=True)),)),
    "dnn": Design("bands"),
    "mlp": Design("mlp"),
}


class BitDropout(layers.Layer):
    """Dropout at a rate of 0.5 from one random int16 per position and per channel, which is faster than per value.

    Bit 14 of their product is uniform, and the bits are almost pairwise independent.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.seeds = keras.random.SeedGenerator()

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        if not training:
            return x
        position_keys = self._draw_keys((*ops.shape(x)[:-1], 1))
        channel_keys = self._draw_keys((ops.shape(x)[0], 1, 1, x.shape[-1]))
        products = position_keys * (2 * channel_keys + 1)
        scaled_mask = ops.bitwise_and(ops.right_shift(products, 13), 2)
        return x * ops.cast(scaled_mask, x.dtype)

    def _draw_keys(self, shape: Sequence[Any]) -> Tensor:
        return ops.cast(keras.random.uniform(shape, 0, 2**15, seed=self.seeds), "int16")


def _add_convolution(x: Tensor, stack: ConvStack) -> Tensor:
    """Add three taps along each axis longer than 1, the optional 2 x 2 max pooling, ReLU and dropout."""
    taps = (3, min(x.shape[2], 3))
    padding = "same" if stack.is_padded else "valid"
    x = layers.Conv2D(_FILTER_COUNT, taps, dilation_rate=stack.dilation, padding=padding)(x)
    if stack.is_pooled:
        x = layers.MaxPool2D(2)(x)
    return BitDropout()(layers.ReLU()(x))


def build_network(design: Design, settings: FrontEndSettings) -> keras.Model:
    """Build a network on dequantized features. The output of a `bands` network is (bands, directions)."""
    ccf, ild = (keras.Input(settings.shapes[name], name=name) for name in ("ccf", "ild"))
    build_body = {"cnn": _build_cnn, "bands": _build_band_dnns, "mlp": _build_mlp}[design.kind]
    logits = layers.Activation("linear", dtype="float32")(build_body(design, ccf, ild))  # also under bfloat16
    return keras.Model([ccf, ild], logits)


def _build_cnn(design: Design, ccf: Tensor, ild: Tensor) -> Tensor:
    ild_column = layers.Reshape((-1, 1, 1))(ild)
    outputs = [_add_convolution(ild_column, ConvStack(design.ild_dilation, is_pooled=False))]
    for branch in design.ccf_branches:
        x = ccf
        for stack in branch:
            x = _add_convolution(x, stack)
            x = _add_convolution(x, stack)
        outputs.append(x)
    return _add_classifier(layers.Concatenate()([layers.Flatten()(output) for output in outputs]))


def _build_band_dnns(_: Design, ccf: Tensor, ild: Tensor) -> Tensor:
    """Build one network per band, after Ma, May and Brown (2017)."""
    x = ops.concatenate([ops.transpose(ccf[:, _LAGS_WITHIN_1_MS, :, 0], (0, 2, 1)), ild], axis=-1)
    for unit_count, activation in [(_HIDDEN_UNIT_COUNT, "relu")] * 2 + [(len(AZIMUTHS_DEG), None)]:
        initializer = keras.initializers.RandomNormal(stddev=x.shape[-1] ** -0.5)
        x = layers.EinsumDense("sbi,bio->sbo", (x.shape[1], unit_count), activation, "bo", initializer)(x)
    return x


def _build_mlp(_: Design, ccf: Tensor, ild: Tensor) -> Tensor:
    """Build an MLP on each band's ITD and ILD, after Youssef, Argentieri and Zarader (2012)."""
    itd_ms = ops.cast(ops.argmax(ccf[:, _LAGS_WITHIN_1_MS], axis=1), "float32") / 16 - 1
    return _add_classifier(layers.Flatten()(ops.concatenate([itd_ms, ild], axis=-1)))


def _add_classifier(x: Tensor) -> Tensor:
    hidden = layers.Dense(_HIDDEN_UNIT_COUNT, "relu")(x)
    return layers.Dense(len(AZIMUTHS_DEG))(hidden)
