#!/bin/sh
# Builds the aarch64 wheels, runs them on an emulated Cortex-A53 as in a Pi Zero 2 W, and compares with this machine.
# It needs Debian for the arm64 packages, which it unpacks under build/ and does not install.
set -eu
cd "$(dirname "$0")/.."
checkout=$PWD
# shellcheck source=systemd/versions.sh
. systemd/versions.sh
work_directory=$PWD/build/arm
sysroot=$work_directory/sysroot
site_packages=$work_directory/site-packages
python_version=$(apt-cache depends python3-minimal | sed -n 's/.*Depends: python\(3\.[0-9]*\)-minimal/\1/p' | head -n 1)
glibc_version=$(getconf GNU_LIBC_VERSION | cut -d ' ' -f 2)
MIN_VECTOR_MULTIPLY_COUNT=100

exit_with_error() {
    echo "arm_check.sh: $1" >&2
    exit 1
}

run_arm64_apt() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State::Lists="$work_directory/lists" \
        -o Dir::State::Status=/dev/null -o Dir::Cache="$work_directory" -o APT::Sandbox::User="$(id -un)" "$@"
}

create_sysroot() {
    mkdir -p "$work_directory/lists/partial" "$work_directory/archives/partial" "$sysroot/proc"
    run_arm64_apt update
    run_arm64_apt install --download-only --no-install-recommends --yes "python$python_version" libasound2 libstdc++6
    for package in "$work_directory"/archives/*.deb; do dpkg-deb --extract "$package" "$sysroot"; done
    [ -e "$sysroot/lib" ] || ln -s usr/lib "$sysroot/lib"
    # LiteRT reads this file to select its kernels, and crashes if it describes another architecture.
    for core_index in $(seq 0 $(($(nproc --all) - 1))); do
        printf 'processor\t: %s\nFeatures\t: fp asimd\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU part\t: 0xd03\n\n' "$core_index"
    done >"$sysroot/proc/cpuinfo"
}

install_wheels() {
    rm -rf "$work_directory/wheels" "$site_packages"
    tools/build_wheels.sh aarch64 "$python_version" "$glibc_version" "$work_directory/wheels"
    .venv-uv/bin/uv pip install --quiet --no-cache --no-index --find-links "$work_directory/wheels" \
        --python-platform "aarch64-manylinux_2_${glibc_version#2.}" --python-version "$python_version" \
        --target "$site_packages" 'tragus[alsa]'
}

# check_glibc_requirement LIBRARY
check_glibc_requirement() {
    required_minor=$(readelf --version-info "$1" | sed -n 's/.*Name: GLIBC_2\.\([0-9]*\).*/\1/p' | sort -n | tail -n 1)
    echo "${1##*/} needs glibc 2.$required_minor"
    [ "$required_minor" -le "$MIN_GLIBC_MINOR" ] || exit_with_error "it must load with glibc 2.$MIN_GLIBC_MINOR"
}

# check_vectorization LIBRARY
check_vectorization() {
    multiply_count=$(aarch64-linux-gnu-objdump --disassemble "$1" | grep -cE '\s[su]?m(ul|l[as])l?2?\sv[0-9]+\.' || true)
    echo "${1##*/} has $multiply_count NEON integer multiplications"
    [ "$multiply_count" -ge $MIN_VECTOR_MULTIPLY_COUNT ] || exit_with_error "the kernels are not vectorized"
}

run_emulated_python() {
    PYTHONPATH=$site_packages qemu-aarch64-static -cpu cortex-a53 -L "$sysroot" "$sysroot/usr/bin/python$python_version" -S "$@"
}

[ -e "$sysroot/proc/cpuinfo" ] || create_sysroot
install_wheels
check_glibc_requirement "$site_packages"/tragus/_support/_kernels.*.so
check_glibc_requirement "$site_packages"/alsaaudio.*.so
check_vectorization "$site_packages"/tragus/_support/_kernels.*.so
ALSA_CONFIG_PATH=$sysroot/usr/share/alsa/alsa.conf run_emulated_python -c \
    'import alsaaudio; assert alsaaudio.PCM(alsaaudio.PCM_CAPTURE, device="null", rate=48000).info()["rate"] == 48000'
.venv/bin/python tools/arm_compare.py write "$work_directory/native.npz"
run_emulated_python tools/arm_compare.py compare "$work_directory/native.npz"
