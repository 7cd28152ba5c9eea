"""`cargo install` gives working programs, from git and from the packaged crates.

Both install what is committed, not the working tree.
"""

import os
import shutil

import pytest
from deploy_programs import check_main_job, run

pytestmark = pytest.mark.heavy

LIBRARIES = ["gputopo-proto", "gputopo-shared"]
PROGRAMS = ["gputopo-server", "gputopo-client"]
# Optimising would only make this slower.
INSTALL = ["install", "--locked", "--debug"]


@pytest.fixture(scope="module")
def cargo(tmp_path_factory):
    """Cargo with one build directory for this file, so that dependencies compile once."""
    target = tmp_path_factory.mktemp("target")
    env = {**os.environ, "CARGO_TARGET_DIR": str(target), "CARGO_PROFILE_DEV_DEBUG": "false"}
    yield lambda *words, cwd: run("cargo", *words, cwd=cwd, env=env, timeout=3600)
    shutil.rmtree(target)


def test_from_git(cargo, repository, spawn, tmp_path):
    cargo(*INSTALL, "--root", tmp_path, "--git", repository.as_uri(), *PROGRAMS, cwd=tmp_path)
    check_main_job(tmp_path / "bin", spawn, tmp_path)


def test_from_packaged_crates(cargo, repository, spawn, tmp_path):
    clone, output = tmp_path / "clone", tmp_path / "output"
    run("git", "clone", "--quiet", repository, clone)
    members = cargo("tree", "--workspace", "--locked", "--depth=0", "--prefix=none", cwd=clone)
    names = {line.split()[0] for line in members.splitlines() if line}
    excluded = [f"--exclude={name}" for name in names - {*LIBRARIES, *PROGRAMS}]
    # Installing them below is the verification.
    options = ["--locked", "--no-verify", "--target-dir", output]
    cargo("package", "--workspace", *excluded, *options, cwd=clone)
    shutil.rmtree(clone)

    for name in LIBRARIES + PROGRAMS:
        [crate] = (output / "package").glob(f"{name}-*.crate")
        (tmp_path / name).mkdir()
        run("tar", "-xf", crate, "--strip-components=1", "-C", tmp_path / name)
    # The packaged libraries stand in for their published copies.
    patches = [f"--config=patch.crates-io.{name}.path='{tmp_path / name}'" for name in LIBRARIES]
    for name in PROGRAMS:
        # This points the packaged lock file at the patches, and keeps its other versions.
        cargo("metadata", "--format-version=1", *patches, cwd=tmp_path / name)
        cargo(*INSTALL, "--root", tmp_path, "--path", tmp_path / name, *patches, cwd=tmp_path)
    check_main_job(tmp_path / "bin", spawn, tmp_path)
