"""Imports within `tragus` follow the direction of the data flow."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import tragus

PACKAGE_DIRECTORY = Path(tragus.__file__).parent

# A subpackage or module may import itself and anything in an earlier layer.
LAYERS = [
    {"errors", "framing"},
    {"_support"},
    {"geometry"},
    {"estimate"},
    {"audio"},
    {"dsp"},
    {"features", "diagnostics"},
    {"models"},
    {"estimators"},
    {"own_voice"},
    {"tracking"},
    {"beamforming"},
    {"localizer"},
    {"outputs"},
    {"service"},
    {"client"},
    {"tools", "analysis", "demo"},
    {"cli"},
    {"__init__", "__main__"},
]
LAYER_INDICES = {name: index for index, layer in enumerate(LAYERS) for name in layer}
MUTUAL_IMPORTERS = {"tools", "analysis", "demo"}  # these may import each other too
WORKSTATION_PACKAGES = {"tragus_training", "tragus_convert"}


def list_imports(source, package):
    """Return the absolute name of everything that `source` imports, inside functions too."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return names


def is_import_allowed(importer, imported_name):
    package, imported, *_ = *imported_name.split("."), "__init__"
    if package != "tragus":
        return package not in WORKSTATION_PACKAGES
    if imported == importer or {imported, importer} <= MUTUAL_IMPORTERS:
        return True
    return LAYER_INDICES.get(imported, len(LAYERS)) < LAYER_INDICES[importer]


def find_violations(package_directory):
    violations = []
    for path in sorted(package_directory.rglob("*.py")):
        parts = path.relative_to(package_directory).with_suffix("").parts
        assert parts[0] in LAYER_INDICES, f"add {parts[0]} to LAYERS"
        imported_names = list_imports(path.read_text(encoding="utf-8"), ".".join(("tragus", *parts[:-1])))
        violations += [(".".join(parts), name) for name in imported_names if not is_import_allowed(parts[0], name)]
    return violations


def test_no_import_runs_against_the_data_flow():
    assert find_violations(PACKAGE_DIRECTORY) == []


def test_check_finds_lazy_relative_and_same_layer_imports(tmp_path):
    (tmp_path / "features").mkdir()
    (tmp_path / "features/module.py").write_text(
        "import tragus.dsp, tragus.diagnostics, tragus_training\n"
        "from . import settings\n"
        "from tragus import Localizer\n"
        "def load(): from ..models import tflite\n"
    )
    expected = ["tragus.diagnostics", "tragus_training", "tragus.Localizer", "tragus.models.tflite"]
    assert [name for _, name in find_violations(tmp_path)] == expected
