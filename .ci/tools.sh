# shellcheck shell=bash
# Installs outside programs, and puts them on PATH. Needs Debian's apt, Python 3.11 and micromamba.

tools="$PWD/target/tools"

install_debian() {
    local package missing=() as_root=()
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q ' installed$' || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}"
}

# The first argument names the environment.
install_conda() {
    local prefix="$tools/$1"
    shift
    if [[ "$(cat "$prefix.packages" 2>/dev/null)" != "$*" ]]; then
        rm -rf "$prefix"
        micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
        echo "$*" >"$prefix.packages"
    fi
    # Last, so that its copies of openssl and the like do not replace the system's.
    PATH="$PATH:$prefix/bin"
}

install_test_tools() {
    install_debian binutils curl graphviz init-system-helpers iproute2 man-db mount openssl prometheus \
        shellcheck slurmd strace systemd tmux util-linux
    install_conda light buf=1.66.0 grpcurl=1.9.3 kubernetes-helm=4.2.0
    [[ -x "$tools/python/bin/pip" ]] || python3 -m venv "$tools/python"
    "$tools/python/bin/pip" install --quiet --disable-pip-version-check -r tests/outside/requirements.txt
    PATH="$tools/python/bin:$PATH:/usr/sbin"
}

# Unpacks NVIDIA's NVML and nvidia-smi from Debian's suites, and lists them in GPUTOPO_REAL_NVML.
# Nothing is installed, and the system's own package lists stay as they are.
unpack_real_nvml() {
    local suite folders=()
    for suite in "$@"; do
        folders+=("$tools/nvml-$suite")
        [[ -d "$tools/nvml-$suite" ]] || unpack_nvml_of "$suite"
    done
    GPUTOPO_REAL_NVML=$(IFS=: && echo "${folders[*]}")
    export GPUTOPO_REAL_NVML
}

# Unpacks Slurm and all that it needs from Debian's suites, and lists them in GPUTOPO_REAL_SLURM.
unpack_real_slurm() {
    local suite folders=()
    for suite in "$@"; do
        folders+=("$tools/slurm-$suite")
        [[ -d "$tools/slurm-$suite" ]] || unpack_slurm_of "$suite"
    done
    GPUTOPO_REAL_SLURM=$(IFS=: && echo "${folders[*]}")
    export GPUTOPO_REAL_SLURM
}

# Enters a scratch folder, and sets `apt` to an apt-get that knows only this suite and component.
# Call it in a subshell, at whose end the folder goes.
enter_private_apt() {
    # shellcheck disable=SC2016 # apt expands it.
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI) $(COMPONENT)' |
        awk '$2 == "main" && !/security/ && !found++ { print $1 }')
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch" || exit
    mkdir -p lists/partial cache/archives/partial parts "$tools"
    touch status
    echo "deb [arch=amd64 signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $1 $2" >sources.list
    apt=(apt-get -qq -o "Dir::Etc::SourceList=$scratch/sources.list" -o "Dir::Etc::SourceParts=$scratch/parts"
        -o "Dir::State::Lists=$scratch/lists" -o "Dir::State::Status=$scratch/status"
        -o "Dir::Cache=$scratch/cache" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update
}

unpack_slurm_of() (
    enter_private_apt "$1" main
    "${apt[@]}" install -y --download-only --no-install-recommends slurmctld slurm-client coreutils dash
    for package in cache/archives/*.deb; do dpkg --extract "$package" files; done
    mv files "$tools/slurm-$1"
)

unpack_nvml_of() (
    suite=$1
    enter_private_apt "$suite" non-free
    mkdir nvml
    "${apt[@]}" download "libnvidia-ml1/$suite" "nvidia-smi/$suite"
    for package in *.deb; do dpkg --extract "$package" files; done
    cp files/usr/lib/x86_64-linux-gnu/nvidia/current/libnvidia-ml.so.1 nvml/
    cp files/usr/lib/nvidia/current/nvidia-smi nvml/
    mv nvml "$tools/nvml-$suite"
)
