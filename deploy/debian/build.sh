#!/bin/sh
# Builds the Debian package from built binaries, and prints its path. Needs dpkg and binutils.
set -eu
umask 022
export LC_ALL=C

if [ $# -lt 2 ] || [ $# -gt 3 ]; then
    cat >&2 <<USAGE
usage: $0 BINARIES OUTPUT [NATIVE_BINARIES]

BINARIES is the directory that holds topod and topoctl. They write their own man pages and
completions, so for another architecture also give a build that runs on this machine.
DEB_MAINTAINER sets the package's maintainer.
USAGE
    exit 2
fi
binaries=$1 output=$2 native=${3:-$1}
deploy=$(cd "$(dirname "$0")/.." && pwd)

fail() {
    echo "$0: $1" >&2
    exit 1
}

architecture_of() {
    header=$(readelf --file-header "$1")
    case $header in
    *X86-64*) echo amd64 ;;
    *AArch64*) echo arm64 ;;
    *"little endian"*PowerPC64*) echo ppc64el ;;
    *ELF64*RISC-V*) echo riscv64 ;;
    *"S/390"*) echo s390x ;;
    *) fail "$1 is for an architecture that this script has no Debian name for" ;;
    esac
}

architecture=$(architecture_of "$binaries/topod")
[ "$architecture" = "$(architecture_of "$binaries/topoctl")" ] ||
    fail "topod and topoctl are for different architectures"
banner=$("$native/topod" --version) || fail "cannot run $native/topod; give NATIVE_BINARIES"
# Debian sorts 1.0~rc1 before 1.0, as Cargo does 1.0-rc1.
version=$(echo "$banner" | cut -d ' ' -f 2 | tr - '~')
# dpkg-shlibdeps would need the target's libraries installed.
glibc=$(readelf --version-info "$binaries/topod" "$binaries/topoctl" |
    sed -n 's/.*Name: GLIBC_\([0-9.]*[0-9]\) .*/\1/p' | sort -V | tail -n 1)

root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"
share=$root/usr/share
mkdir -p "$share/man/man1" "$share/bash-completion/completions" \
    "$share/zsh/vendor-completions" "$share/fish/vendor_completions.d"
for program in topod topoctl; do
    install -D "$binaries/$program" "$root/usr/bin/$program"
    "$native/$program" man "$share/man/man1"
    "$native/$program" completions bash >"$share/bash-completion/completions/$program"
    "$native/$program" completions zsh >"$share/zsh/vendor-completions/_$program"
    "$native/$program" completions fish >"$share/fish/vendor_completions.d/$program.fish"
done
gzip -9n "$share"/man/man1/*.1
install -D "$deploy/slurm/prolog" "$share/gputopo/slurm-prolog"
install -Dm644 "$deploy/systemd/topod.service" "$root/usr/lib/systemd/system/topod.service"
install -Dm644 "$deploy/systemd/gputopo.sysusers" "$root/usr/lib/sysusers.d/gputopo.conf"
install -Dm644 -t "$root/etc/gputopo" "$deploy/systemd/topod.env" "$deploy/slurm/prolog.env"
install -Dm644 "$deploy/../LICENSE" "$share/doc/gputopo/copyright"

size=$(du -sk --apparent-size "$root" | cut -f 1)
install -D -t "$root/DEBIAN" "$deploy/debian/postinst" "$deploy/debian/prerm" "$deploy/debian/postrm"
(cd "$root" && find etc -type f -printf '/%p\n' | sort) >"$root/DEBIAN/conffiles"
(cd "$root" && find usr -type f -exec md5sum {} + | sort -k 2) >"$root/DEBIAN/md5sums"
cat >"$root/DEBIAN/control" <<CONTROL
Package: gputopo
Version: $version
Architecture: $architecture
Maintainer: ${DEB_MAINTAINER:-gputopo project}
Installed-Size: $size
Depends: ${glibc:+libc6 (>= $glibc), libgcc-s1, }init-system-helpers, systemd | systemd-sysusers
Section: admin
Priority: optional
Description: GPU topology agent and cluster client
 topod serves a node's GPUs, links and telemetry over gRPC. topoctl shows and
 checks a cluster of them, places jobs, and writes scheduler configuration.
CONTROL

mkdir -p "$output"
package=$output/gputopo_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$root" "$package" >&2
echo "$package"
