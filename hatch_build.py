"""The Hatch build hook that compiles the kernels into one extension. No other file uses Numba.

`numba.pycc` is pending deprecation and has no successor yet, so pyproject.toml pins Numba's minor version.

tools/build_wheels.sh cross-compiles: it names the platform in _PYTHON_HOST_PLATFORM, and gives setuptools the compiler.
"""

import inspect
import json
import os
import platform
import re
import runpy
import shutil
import sys
import sysconfig
import tempfile
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_SOURCE_ROOT = Path(__file__).with_name("edge")
_SUPPORT_DIRECTORY = _SOURCE_ROOT / "tragus" / "_support"
_MODULE_NAME = "_kernels"
_MANIFEST_NAME = f"{_MODULE_NAME}.json"

# The oldest CPU of each architecture that a wheel must run on. A generic x86-64 takes twice the time.
_TARGET_CPUS = {"x86_64": "x86-64-v3", "aarch64": "generic"}
_CROSS_PLATFORM = re.fullmatch(r"manylinux_\d+_\d+_(?P<architecture>\w+)", os.environ.get("_PYTHON_HOST_PLATFORM", ""))
_SCRATCH_ALIGNMENT_BYTES = 64  # so that no vector straddles two cache lines


class KernelBuildHook(BuildHookInterface):
    """Compiles into the source tree for an editable install, and into a temporary directory for a wheel."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._output_directory = Path(tempfile.mkdtemp())
        if version == "editable":
            if not _is_tree_current():
                compile_kernels(_SUPPORT_DIRECTORY)
            return

        compile_kernels(self._output_directory)
        for path in self._output_directory.iterdir():
            build_data["force_include"][str(path)] = f"tragus/_support/{path.name}"
        build_data["pure_python"] = False
        build_data["infer_tag"] = True
        if _CROSS_PLATFORM:
            python_tag = f"cp{sysconfig.get_config_var('py_version_nodot')}"
            build_data["tag"] = f"{python_tag}-{python_tag}-{_CROSS_PLATFORM[0]}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._output_directory)


def compile_kernels(output_directory: Path) -> None:
    """Write the extension and its manifest into `output_directory`."""
    architecture = _CROSS_PLATFORM["architecture"] if _CROSS_PLATFORM else platform.machine()
    if _CROSS_PLATFORM:
        _set_target_triple(f"{architecture}-unknown-linux-gnu")
    target_cpu = _TARGET_CPUS.get(architecture, "generic")
    # Numba optimizes each callee with its JIT settings before pycc links it, and reads those on import.
    os.environ["NUMBA_CPU_NAME"] = target_cpu
    os.environ["NUMBA_CPU_FEATURES"] = ""
    with warnings.catch_warnings(action="ignore", category=PendingDeprecationWarning):
        from numba.pycc import CC

    compiler = CC(_MODULE_NAME)
    compiler.target_cpu = target_cpu
    compiler.use_nrt = False
    _export_entry_points(compiler)

    from tragus._support.kernel_manifest import encode_manifest

    modules = [module for name, module in sys.modules.items() if name.startswith("tragus.")]
    manifest = encode_manifest(compiler.output_file, [Path(inspect.getfile(module)) for module in modules])
    with tempfile.TemporaryDirectory(dir=output_directory) as directory:
        compiler.output_dir = directory
        compiler.compile()
        # A rename, because overwriting the file would crash any process that has it mapped.
        Path(directory, compiler.output_file).replace(output_directory / compiler.output_file)
    (output_directory / _MANIFEST_NAME).write_text(manifest)


def _set_target_triple(triple: str) -> None:
    """Make Numba generate code for `triple`. It has no such option, and always asks llvmlite for this process's."""
    import llvmlite.binding

    llvmlite.binding.initialize_all_targets()
    llvmlite.binding.initialize_all_asmprinters()
    llvmlite.binding.get_process_triple = lambda: triple


def _is_tree_current() -> bool:
    """Return whether the source tree's extension was built from these sources, by this file, for this Python."""
    find_stale_file = runpy.run_path(str(_SUPPORT_DIRECTORY / "kernel_manifest.py"))["find_stale_file"]
    if find_stale_file():
        return False
    extension_name = json.loads((_SUPPORT_DIRECTORY / _MANIFEST_NAME).read_bytes())["extension"]
    is_for_this_python = extension_name == _MODULE_NAME + sysconfig.get_config_var("EXT_SUFFIX")
    return is_for_this_python and (_SUPPORT_DIRECTORY / extension_name).stat().st_mtime > Path(__file__).stat().st_mtime


def _export_entry_points(compiler: Any) -> None:
    """Give the declarations in tragus._support.kernel their compiled meaning, and import the modules that use them."""
    from numba import from_dtype, types
    from numba.extending import intrinsic, register_jitable

    sys.path.insert(0, str(_SOURCE_ROOT))
    declarations: Any = import_module("tragus._support.kernel")
    register_kernel = register_jitable(error_model="numpy", _nrt=False)
    scalar_types = {bool: types.boolean, int: types.int64, float: types.float64}

    def declare_entry_point(**specs: Any) -> Callable[[Any], Any]:
        def export_function(function: Any) -> Any:
            parameters = inspect.signature(function).parameters
            assert list(parameters)[: len(specs)] == list(specs), f"{function.__name__} must take its arrays first"
            arrays = [types.Array(from_dtype(spec.dtype), len(spec.shape), "C") for spec in specs.values()]
            scalars = [scalar_types[parameter.annotation] for parameter in list(parameters.values())[len(specs) :]]
            # pycc takes no compiler options, so it exports a wrapper around the function that has them.
            names = ", ".join(parameters)
            wrapper = eval(f"lambda {names}: function({names})", {"function": register_kernel(function)})
            compiler.export(declarations.get_symbol_name(function), (*arrays, *scalars))(wrapper)
            return function

        return export_function

    declarations.kernel = register_kernel
    declarations.entry_point = declare_entry_point
    declarations.allocate_scratch = intrinsic(_lower_allocate_scratch)
    declarations.get_bit_length = intrinsic(_lower_get_bit_length)
    for path in sorted(_SOURCE_ROOT.rglob("*.py")):
        if "\n@entry_point(" in path.read_text(encoding="utf-8"):
            import_module(".".join(path.relative_to(_SOURCE_ROOT).with_suffix("").parts))


def _lower_allocate_scratch(_: Any, shape: Any, dtype: Any) -> tuple[Any, Any]:
    from numba import types
    from numba.core import cgutils

    axis_count = len(shape) if isinstance(shape, types.BaseTuple) else 1
    array_type = types.Array(dtype.dtype, axis_count, "C")

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        lengths = cgutils.unpack_tuple(builder, arguments[0]) if axis_count > 1 else [arguments[0]]
        item_type = context.get_data_type(array_type.dtype)
        item_bytes = cgutils.intp_t(context.get_abi_sizeof(item_type))
        strides: list[Any] = []
        item_count = cgutils.intp_t(1)
        for length in reversed(lengths):
            strides.insert(0, builder.mul(item_count, item_bytes))
            item_count = builder.mul(item_count, length)
        data = builder.alloca(item_type, item_count)
        data.align = _SCRATCH_ALIGNMENT_BYTES
        array = context.make_array(array_type)(context, builder)
        context.populate_array(array, data=data, shape=lengths, strides=strides, itemsize=item_bytes, meminfo=None)
        return array._getvalue()

    return array_type(shape, dtype), generate_code


def _lower_get_bit_length(_: Any, value: Any) -> tuple[Any, Any]:
    from numba import types
    from numba.core import cgutils

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.sub(cgutils.intp_t(64), builder.ctlz(arguments[0], cgutils.false_bit))

    return types.int64(types.int64), generate_code


if __name__ == "__main__":
    compile_kernels(_SUPPORT_DIRECTORY)
