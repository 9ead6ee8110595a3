"""Constants and arrays as a C11 source file and its header."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tragus._support.files import write_text

Constants = Mapping[str, np.ndarray | float]  # an array becomes a C array, and a number becomes a macro

_LINE_WIDTH = 116
_BANNER = "/* Written by `tragus convert --export`. docs/fixed-point.md specifies all of it. */"
_HEADER_TEMPLATE = """\
{banner}
#pragma once
#include <stdint.h>

{macros}
#ifdef __cplusplus
extern "C" {{
#endif

{externs}
#ifdef __cplusplus
}}
#endif
"""


def write_translation_unit(directory: Path, name: str, constants: Constants) -> list[Path]:
    """Write tragus_`name`.h and tragus_`name`.c, and return their paths."""
    macros = ""
    externs = ""
    definitions = ""
    for key, value in constants.items():
        if isinstance(value, np.ndarray):
            declaration = _format_declaration(key, value)
            externs += f"extern {declaration};\n"
            definitions += f"\n_Alignas(16) {declaration} = {_format_initializer(value)};\n"
        else:
            macros += f"#define TRAGUS_{key.upper()} ({_format_literal(value)})\n"

    header_path = directory / f"tragus_{name}.h"
    source_path = directory / f"tragus_{name}.c"
    write_text(header_path, _HEADER_TEMPLATE.format(banner=_BANNER, macros=macros, externs=externs))
    write_text(source_path, f'{_BANNER}\n#include "{header_path.name}"\n{definitions}')
    return [header_path, source_path]


def _format_declaration(name: str, values: np.ndarray) -> str:
    c_type = "float" if values.dtype.kind == "f" else f"{values.dtype}_t"
    dimensions = "".join(f"[{size}]" for size in values.shape)
    return f"const {c_type} tragus_{name}{dimensions}"


def _format_initializer(values: np.ndarray) -> str:
    if values.ndim > 1:
        rows = ",\n".join(map(_format_initializer, values))
        return "{\n" + rows + "\n}"
    text = ", ".join(map(_format_literal, values.tolist()))
    if len(text) >= _LINE_WIDTH:  # textwrap is slow, and most rows are short
        text = textwrap.fill(text, _LINE_WIDTH, break_on_hyphens=False)
    return "{" + text + "}"


def _format_literal(value: float) -> str:
    return f"{np.float32(value)!s}f" if isinstance(value, float) else str(value)
