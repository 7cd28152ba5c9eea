"""The Debian package builds, installs into an empty root, and works there."""

import os
import shutil

import pytest
from deploy_programs import attempt, check_main_job, run

# Compressing unoptimised binaries would take most of this file's time.
QUICK = {**os.environ, "DPKG_DEB_COMPRESSOR_TYPE": "none"}


@pytest.fixture(scope="module")
def package(binaries, repository, tmp_path_factory):
    output = tmp_path_factory.mktemp("package")
    yield run(repository / "deploy/debian/build.sh", binaries, output, env=QUICK).strip()
    shutil.rmtree(output)


def test_unpacked_programs_do_the_main_job(package, spawn, tmp_path):
    run("dpkg-deb", "--extract", package, tmp_path)
    check_main_job(tmp_path / "usr/bin", spawn, tmp_path)

    share = tmp_path / "usr/share"
    assert "drain reason" in " ".join(
        run("man", "-M", share / "man", "topoctl-check", env={**QUICK, "MANWIDTH": "200"}).split()
    )
    script = f". {share}/bash-completion/completions/topod && complete -p topod"
    assert "_topod" in run("bash", "-c", script)
    assert "Apache License" in (share / "doc/gputopo/copyright").read_text()
    assert os.access(share / "gputopo/slurm-prolog", os.X_OK)


def test_install_upgrade_and_purge(package, tmp_path):
    (tmp_path / "var/lib/dpkg").mkdir(parents=True)
    (tmp_path / "lib").symlink_to("usr/lib")
    dpkg = ["unshare", "--map-root-user", "dpkg", f"--root={tmp_path}", f"--log={tmp_path}/log"]
    dpkg += ["--force-script-chrootless", "--force-depends"]
    enabled = tmp_path / "etc/systemd/system/multi-user.target.wants/topod.service"
    settings = tmp_path / "etc/gputopo/topod.env"

    run(*dpkg, "--install", package)
    assert "gputopo:" in (tmp_path / "etc/passwd").read_text()
    assert "render:" in (tmp_path / "etc/group").read_text()
    assert enabled.is_symlink()

    # An upgrade keeps what the administrator chose.
    enabled.unlink()
    settings.write_text("TOPOD_BACKEND=amd\n")
    run(*dpkg, "--install", package)
    assert not enabled.is_symlink()
    assert settings.read_text() == "TOPOD_BACKEND=amd\n"

    run(*dpkg, "--purge", "gputopo")
    assert [*tmp_path.rglob("topod*"), *tmp_path.rglob("topoctl*")] == []


def test_the_architecture_is_the_binaries_own(binaries, repository, package, tmp_path):
    native = run("dpkg", "--print-architecture")
    assert run("dpkg-deb", "--field", package, "Architecture") == native
    assert "libc6 (>= 2." in run("dpkg-deb", "--field", package, "Depends")

    # Stand-ins for a cross build: a small program, with another machine in its ELF header.
    foreign, machine = ("amd64", 62) if native.strip() == "arm64" else ("arm64", 183)
    shutil.copy(shutil.which("true"), tmp_path / "topoctl")
    program = bytearray((tmp_path / "topoctl").read_bytes())
    program[18] = machine
    (tmp_path / "topod").write_bytes(program)
    build = [repository / "deploy/debian/build.sh", tmp_path, tmp_path, binaries]
    assert "different architectures" in attempt(*build).stderr
    (tmp_path / "topoctl").write_bytes(program)
    assert run("dpkg-deb", "--field", run(*build).strip(), "Architecture").strip() == foreign
