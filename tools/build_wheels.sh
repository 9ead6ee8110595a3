#!/bin/sh
# Fills a new directory with all the wheels that `systemd/install.sh --wheels` needs on a board. `make wheels` runs it.
# Tragus and pyalsaaudio are cross-compiled with Zig, which links against any version of glibc with no sysroot.
# usage: tools/build_wheels.sh aarch64|x86_64 PYTHON_VERSION GLIBC_VERSION OUTPUT_DIRECTORY
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
uv=$checkout/.venv-uv/bin/uv
# shellcheck source=systemd/versions.sh
. "$checkout/systemd/versions.sh"

exit_with_error() {
    echo "build_wheels.sh: $1" >&2
    exit 2
}

create_build_environment() {
    python=$work_directory/venv/bin/python
    # The kernels embed Python's object layouts, so the build needs the board's minor version.
    "$uv" venv --quiet --no-project --python "$python_version" "$work_directory/venv" ||
        exit_with_error "the build needs Python $python_version on this machine, and uv could not find or download it"
    [ -f "$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ] ||
        "$checkout/tools/install_packages.sh" "python$python_version-dev"
    "$checkout/tools/install_packages.sh" binutils libasound2-dev
    "$uv" pip install --quiet --python "$python" --requirements "$checkout/build-constraints.txt"
    zig="$python -m ziglang"
    target="-target $architecture-linux-gnu.2.$MIN_GLIBC_MINOR"
}

# This machine's Python and ALSA headers hold for every 64-bit little-endian Linux. They are linked one by one, to keep
# the rest of /usr/include out of the build. Debian's pyconfig.h includes a file from a directory named for the target.
link_headers() {
    mkdir "$work_directory/include"
    ln -s /usr/include/alsa "$work_directory/include/"
    mkdir "$work_directory/include/$architecture-linux-gnu"
    ln -s "/usr/include/$(uname -m)-linux-gnu/python$python_version" "$work_directory/include/$architecture-linux-gnu/"
}

# Builds a libasound.so for the linker, with the symbol versions of this machine's and empty functions. Without the
# versions, the board's loader would bind to ALSA's oldest ABI, whose functions have other parameters.
build_alsa_stub() {
    readelf --dyn-syms --wide "$(cc -print-file-name=libasound.so)" |
        sed -n 's/.* FUNC .* \(snd_[a-z0-9_]*\)@@\(.*\)/\1 \2/p' >"$work_directory/alsa.symbols"
    awk '{ print "void " $1 "(void) {}" }' "$work_directory/alsa.symbols" >"$work_directory/alsa.c"
    awk '{ names[$2] = names[$2] $1 "; " } END { for (version in names) print version " { " names[version] "};" }' \
        "$work_directory/alsa.symbols" >"$work_directory/alsa.map"
    # shellcheck disable=SC2086  # $zig and $target are word lists
    $zig cc $target -shared -Wl,-soname,libasound.so.2 -Wl,--version-script="$work_directory/alsa.map" \
        -o "$work_directory/libasound.so" "$work_directory/alsa.c"
}

# The variables are those that setuptools and hatch_build.py read.
compile_wheels() {
    compiler_flags="-O2 -DNDEBUG -w -I$work_directory/include"
    CC="$zig cc $target" CXX="$zig c++ $target" CFLAGS=$compiler_flags CXXFLAGS=$compiler_flags \
        LDSHARED="$zig cc $target -shared -s -L$work_directory" \
        _PYTHON_HOST_PLATFORM=manylinux_2_${MIN_GLIBC_MINOR}_$architecture \
        SETUPTOOLS_EXT_SUFFIX=.cpython-3${python_version#3.}-$architecture-linux-gnu.so \
        "$python" -m pip wheel --quiet --no-deps --no-build-isolation --no-cache-dir --no-binary pyalsaaudio \
        --constraint "$work_directory/constraints.txt" --wheel-dir "$work_directory/compiled" pyalsaaudio "$checkout"
}

download_wheels() {
    set -- --platform "manylinux2014_$architecture"
    for minor in $(seq 17 "$glibc_minor"); do set -- "$@" --platform "manylinux_2_${minor}_$architecture"; done
    "$python" -m pip download --quiet "$@" --only-binary :all: --constraint "$work_directory/constraints.txt" \
        --dest "$work_directory/wheels" "$work_directory"/compiled/*.whl uv
}

[ $# = 4 ] || exit_with_error "give ARCHITECTURE PYTHON_VERSION GLIBC_VERSION OUTPUT_DIRECTORY"
architecture=$1 python_version=$2 glibc_minor=${3#2.} output_directory=$4
case "$architecture" in aarch64 | x86_64) ;; *) exit_with_error "the architecture must be aarch64 or x86_64, not $1" ;; esac
[ "$glibc_minor" -ge "$MIN_GLIBC_MINOR" ] 2>/dev/null ||
    exit_with_error "glibc must be 2.$MIN_GLIBC_MINOR or later, not $3; \`getconf GNU_LIBC_VERSION\` on the board prints it"
select_versions "$glibc_minor"
is_supported_python "$python_version" || exit_with_error "with glibc $3, Python must be $python_versions, not $2"
[ ! -e "$output_directory" ] || exit_with_error "$output_directory exists; name a new directory"

work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT
echo "$constraints" >"$work_directory/constraints.txt"
echo "Building for $architecture, Python $python_version and glibc $3. This takes a few minutes."
create_build_environment
link_headers
build_alsa_stub
compile_wheels
download_wheels
mv "$work_directory/wheels" "$output_directory"
echo "Copy this checkout and $output_directory to the board, and run: sudo systemd/install.sh BOARD --wheels $output_directory"
