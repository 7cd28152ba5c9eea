"""The API follows buf's style rules, and breaks no client of the released one."""

import shutil
import subprocess

import pytest

# buf's exit status for findings, as opposed to a failure to run.
FINDINGS = 100


def buf(directory, *arguments):
    return subprocess.run(["buf", *arguments], cwd=directory, capture_output=True, text=True)


@pytest.fixture
def edited(repository, tmp_path):
    def edit(old, new):
        copy = shutil.copytree(repository / "proto", tmp_path / "proto")
        file = copy / "gputopo/v1/gpc.proto"
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
        return copy

    return edit


@pytest.mark.parametrize("arguments", [["lint"], ["breaking", "--against", "released.binpb"]])
def test_the_api_passes(repository, arguments):
    done = buf(repository / "proto", *arguments)
    assert done.returncode == 0, done.stdout + done.stderr


def test_lint_catches_a_field_with_no_comment(edited):
    done = buf(edited("  // Bits set in the mask.\n", ""), "lint")
    assert done.returncode == FINDINGS
    assert "tpc_count" in done.stdout


def test_breaking_catches_a_changed_type(edited):
    copy = edited("string tpc_mask", "uint64 tpc_mask")
    done = buf(copy, "breaking", "--against", "released.binpb")
    assert done.returncode == FINDINGS
    assert "tpc_mask" in done.stdout
