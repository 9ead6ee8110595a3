#!/bin/sh
# Creates .venv with a supported Python, unless it already has that interpreter, and installs the compilers.
# The interpreter is $PYTHON; or else the version in .python-version, another supported one, or a download by uv.
set -eu
cd "$(dirname "$0")/.."
checkout=$PWD
uv=$checkout/.venv-uv/bin/uv
preferred_version=$(cat .python-version)
# shellcheck source=systemd/versions.sh
. systemd/versions.sh

exit_with_error() {
    echo "$1" >&2
    exit 1
}

# pip runs outside the checkout, where a pyenv that lacks the version in .python-version would refuse to start.
install_uv() (
    cd /
    python3 -m pip --version >/dev/null 2>&1 || "$checkout/tools/install_packages.sh" python3-pip || true
    python3 -m pip --version >/dev/null 2>&1 || exit_with_error "make needs python3 with pip, to install uv."
    PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --upgrade --target "$checkout/.venv-uv" "$1"
)

find_python() {
    "$uv" python find --system --no-project "$1" 2>/dev/null
}

download_python() {
    "$uv" python install --no-bin "$1" >/dev/null 2>&1 && find_python "$1"
}

identify_python() {
    "$1" -c 'import os, sys; print(os.path.realpath(sys.base_prefix), sys.version_info[:2])' 2>/dev/null
}

has_compilers() {
    command -v cc >/dev/null && command -v c++ >/dev/null
}

has_headers() {
    [ -f "$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ]
}

uv_requirement=$(grep '^uv==' constraints.txt)
"$uv" --version 2>/dev/null | grep -qF "uv ${uv_requirement#uv==} " || install_uv "$uv_requirement"

requirement="Tragus needs Python $python_versions, the versions that LiteRT and TensorFlow are built for"
if [ -n "${PYTHON:-}" ]; then
    python=$(find_python "$PYTHON") || exit_with_error "$requirement, and PYTHON=$PYTHON was not found."
else
    python=$(find_python "$preferred_version" || find_python "$python_versions" || download_python "$preferred_version") ||
        exit_with_error "$requirement; none is installed, and uv could not download $preferred_version."
fi
version=$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
is_supported_python "$version" || exit_with_error "$requirement, and $python is $version."

has_compilers || tools/install_packages.sh g++ || true
has_compilers || exit_with_error "Tragus needs a C and a C++ compiler, cc and c++, to compile its kernels."
has_headers || tools/install_packages.sh "python$version-dev" || true
has_headers || exit_with_error "Tragus needs Python.h of $python to compile its kernels: install its development package."

if [ "$(identify_python .venv/bin/python)" != "$(identify_python "$python")" ]; then
    echo "Creating .venv with Python $version."
    rm -rf .venv
    "$uv" venv --quiet --no-project --python "$python" .venv
fi
