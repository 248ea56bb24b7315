# shellcheck shell=bash
# Shared by the scripts. Nothing here starts or enables a system service.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
umask 022
export PYTHONDONTWRITEBYTECODE=1

# Debian's Python, which sees Debian's PyTorch.
PYTHON=/usr/bin/python3

need_root() {
    if [[ $EUID -ne 0 ]]; then
        echo "$0 makes network namespaces, which needs root. Run it with sudo." >&2
        exit 2
    fi
}

as_root() {
    if [[ $EUID -eq 0 ]]; then "$@"; else sudo "$@"; fi
}

is_installed() {
    dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null | grep -qx installed
}

update_package_lists() {
    [[ -n ${lists_updated:-} ]] || as_root apt-get update -qq >&2
    lists_updated=yes
}

install_packages() {
    local package missing=()
    for package in "$@"; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "Installing ${missing[*]}" >&2
    update_package_lists
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -q --no-install-recommends "${missing[@]}" >&2
}

install_lab() {
    install_packages python3 iproute2 tcpdump hostname util-linux mount
}

install_torch() {
    install_packages python3-torch libopenblas0-pthread
}

# For packages whose installation would enable a service: unpacks them, and the libraries that
# they lack, into build/unpacked.
unpack_packages() {
    local stamp=build/unpacked/.packages archives archive
    [[ -f $stamp && $(<"$stamp") == "$*" ]] && return 0
    echo "Unpacking $*" >&2
    update_package_lists
    archives=$(mktemp -d)
    chmod 755 "$archives"
    mkdir -p "$archives/partial" build/unpacked
    apt-get install -y -qq --no-install-recommends --download-only --reinstall \
        -o Dir::Cache::archives="$archives" -o APT::Sandbox::User=root "$@" >&2
    for archive in "$archives"/*.deb; do
        dpkg-deb --extract "$archive" build/unpacked
    done
    rm -r "$archives"
    echo "$*" >"$stamp"
}

# Installs what a requirements file pins into build/NAME, for Debian's Python.
install_python() {
    local name=$1 requirements=$2
    cmp -s "$requirements" "build/$name/.requirements" && return 0
    echo "Installing $requirements" >&2
    install_packages python3 python3-pip ca-certificates
    rm -rf "build/$name"
    "$PYTHON" -m pip install --quiet --no-deps --root-user-action ignore \
        --target "build/$name" --requirement "$requirements" >&2
    cp "$requirements" "build/$name/.requirements"
}

# What examples/finetune_hf.py needs: build/huggingface, and the model in build/models.
install_example() {
    install_torch
    install_python huggingface examples/requirements.txt
    [[ -f build/models/.complete ]] && return 0
    echo "Downloading distilbert/distilgpt2" >&2
    HF_HOME=build/models PYTHONPATH=build/huggingface "$PYTHON" -c '
import transformers  # marks the cache with its version
from huggingface_hub import snapshot_download
snapshot_download("distilbert/distilgpt2",
                  allow_patterns=["*config.json", "tokenizer.json", "vocab.json", "merges.txt",
                                  "model.safetensors"])'
    chmod -R a+rX build/models
    touch build/models/.complete
}
