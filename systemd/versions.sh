# shellcheck shell=sh disable=SC2034,SC2154
# The supported versions of glibc, Python and the libraries. Scripts source this file after setting $checkout.

# LiteRT's wheels after 2.1.0 install with glibc 2.27, but load only with 2.34. Those of 2.1.0 load with 2.30.
MIN_GLIBC_MINOR=30
LATEST_LITERT_GLIBC_MINOR=34

# A range of the form >=3.LOWEST,<3.LIMIT.
python_versions=$(sed -n 's/^requires-python = "\([^"]*\)".*/\1/p' "$checkout/pyproject.toml")

# select_versions GLIBC_MINOR: narrows $python_versions for that glibc, and sets $constraints to the pins' text.
select_versions() {
    constraints=$(cat "$checkout/constraints.txt")
    if [ "$1" -lt $LATEST_LITERT_GLIBC_MINOR ]; then
        python_versions="${python_versions%,*},<3.14"
        constraints=$(echo "$constraints" | sed 's/^ai-edge-litert==[^ ]*/ai-edge-litert==2.1.0/')
    fi
}

# is_supported_python 3.MINOR
is_supported_python() {
    minor_limits=$(echo "$python_versions" | sed 's/>=3\.//; s/,<3\./ /')
    [ "${1#3.}" -ge "${minor_limits% *}" ] 2>/dev/null && [ "${1#3.}" -lt "${minor_limits#* }" ]
}
