"""Pin the latest compatible release of every library in constraints.txt and build-constraints.txt.

Usage: write_constraints.py UV, which `make constraints` runs.

Each Python version is resolved separately. uv's universal resolution assumes that all wheels of a release have the same
requirements, but those of TensorFlow need different releases of h5py.
"""

import subprocess
import sys
import tomllib
from collections import defaultdict
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
PYTHON_VERSIONS = ("3.11", "3.12", "3.13", "3.14")
PLATFORMS = ("x86_64-manylinux_2_36", "aarch64-manylinux_2_36")
# pip rejects later releases of this dependency of LiteRT, which require Python < 3.11. uv ignores that bound.
PIP_COMPATIBILITY_REQUIREMENTS = ["backports-strenum<1.3"]
CROSS_BUILD_REQUIREMENTS = ["pip", "ziglang"]  # of tools/build_wheels.sh
HEADER = "# The versions that make and systemd/install.sh {purpose}. `make constraints` rewrites this file.\n"


def resolve_pins(uv: str, requirements: list[str], python_version: str) -> list[str]:
    """Return the NAME==VERSION pins that satisfy `requirements` on all of PLATFORMS."""
    pins: list[str] = []
    for platform in PLATFORMS:
        command = [uv, "pip", "compile", "-", "--quiet", "--no-header", "--no-annotate"]
        command += ["--python-version", python_version, "--python-platform", platform]
        # The pins of the previous platform are requirements, so that all platforms share one set.
        pins = subprocess.check_output(command, input="\n".join(requirements + pins), text=True).split()
    return pins


def format_constraints(uv: str, requirements: list[str]) -> str:
    """Return one line for each pin, with a marker where it holds for only some of PYTHON_VERSIONS."""
    python_versions_by_pin = defaultdict(list)
    for python_version in PYTHON_VERSIONS:
        for pin in resolve_pins(uv, requirements, python_version):
            python_versions_by_pin[pin].append(python_version)
    lines = []
    for pin, python_versions in sorted(python_versions_by_pin.items()):
        marker = " or ".join(f"python_version == '{version}'" for version in python_versions)
        lines.append(f"{pin}\n" if len(python_versions) == len(PYTHON_VERSIONS) else f"{pin} ; {marker}\n")
    return "".join(lines)


def main(uv: str) -> None:
    pyproject = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    project = pyproject["project"]
    optional_requirements = [name for extra in project["optional-dependencies"].values() for name in extra]
    requirements = project["dependencies"] + [name for name in optional_requirements if not name.startswith("tragus[")]
    install_constraints = format_constraints(uv, requirements + PIP_COMPATIBILITY_REQUIREMENTS)
    # The build has its own file, because Numba limits the version of NumPy and the install need not.
    build_constraints = format_constraints(uv, pyproject["build-system"]["requires"] + CROSS_BUILD_REQUIREMENTS)
    (CHECKOUT / "constraints.txt").write_text(HEADER.format(purpose="install") + install_constraints)
    (CHECKOUT / "build-constraints.txt").write_text(HEADER.format(purpose="build with") + build_constraints)


if __name__ == "__main__":
    main(*sys.argv[1:])
