"""The client crate's example works as its comment says."""

import subprocess


def test_the_placement_example_places_two_jobs(binaries, simulate):
    command = [binaries / "examples/place", f"@{simulate('dgx1-v100=1')}"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed == "4 GPUs: dgx1-v100-1 [0, 1, 2, 3]\n2 GPUs: dgx1-v100-1 [6, 7]\n"
