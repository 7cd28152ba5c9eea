"""Slurm's own parser reads `topoctl export gres`."""

import re

import pytest
from deploy_programs import attempt, run


def read_by_slurmd(gres, node, hardware, gpus, directory):
    """The output of `slurmd -G`, which needs no controller."""
    # Slurm insists on device files, and takes links to /dev/null for them.
    (directory / "dev/dri").mkdir(parents=True)
    for path in set(re.findall(r"File=/(\S+)", gres)):
        (directory / path).symlink_to("/dev/null")
    (directory / "gres.conf").write_text(gres.replace("File=/", f"File={directory}/"))
    (directory / "cgroup.conf").write_text(
        f"CgroupPlugin=cgroup/v1\nCgroupMountpoint={directory}\n"
    )
    [model] = set(re.findall(r"Type=(\S+)", gres))
    (directory / "slurm.conf").write_text(
        "ClusterName=test\nSlurmctldHost=localhost\nGresTypes=gpu\nSelectType=select/cons_tres\n"
        f"SlurmdParameters=config_overrides\nSlurmdSpoolDir={directory}\n"
        f"NodeName={node} NodeAddr=127.0.0.1 {hardware} Gres=gpu:{model}:{gpus}\n"
    )
    done = attempt("env", f"SLURM_CONF={directory}/slurm.conf", "slurmd", "-G", "-N", node)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def complaints(output):
    """slurmd exits 0 whatever it thinks of the file."""
    return re.findall(r".*(?:error:|fatal:|WARNING|Invalid).*", output)


def uniform(gpus, links):
    return [[-1 if to == gpu else links for to in range(gpus)] for gpu in range(gpus)]


# NVIDIA's hybrid cube mesh.
DGX1 = [
    [-1, 1, 1, 2, 2, 0, 0, 0],
    [1, -1, 2, 1, 0, 2, 0, 0],
    [1, 2, -1, 2, 0, 0, 1, 0],
    [2, 1, 2, -1, 0, 0, 0, 1],
    [2, 0, 0, 0, -1, 1, 1, 2],
    [0, 2, 0, 0, 1, -1, 2, 1],
    [0, 0, 1, 0, 1, 2, -1, 2],
    [0, 0, 0, 1, 2, 1, 2, -1],
]


@pytest.mark.parametrize(
    ("preset", "cores", "threads", "links", "flag"),
    [
        ("hgx-h100", 52, 2, uniform(8, 18), "nvidia_gpu_env"),
        ("dgx1-v100", 12, 2, DGX1, "nvidia_gpu_env"),
        ("gb200-nvl72", 72, 1, uniform(4, 18), "nvidia_gpu_env"),
        ("mi300x", 56, 2, uniform(8, 1), "amd_gpu_env"),
    ],
)
def test_slurmd_reads_every_gpu(binaries, simulate, tmp_path, preset, cores, threads, links, flag):
    gres = run(binaries / "topoctl", "export", "gres", "--nodes", f"@{simulate(f'{preset}=2')}")
    hardware = f"Sockets=2 CoresPerSocket={cores} ThreadsPerCore={threads}"
    output = read_by_slurmd(gres, f"{preset}-2", hardware, len(links), tmp_path)
    assert complaints(output) == []

    lines = [line for line in output.splitlines() if "Gres Name=gpu" in line]
    gpus = [dict(re.findall(r"(\w+)=(\S+)", line)) for line in lines]
    assert [[int(count) for count in gpu["Links"].split(",")] for gpu in gpus] == links
    sockets = [f"0-{cores - 1}", f"{cores}-{2 * cores - 1}"]
    assert [gpu["Cores"] for gpu in gpus] == [each for each in sockets for _ in links[::2]]
    # slurmd does not print these.
    assert set(re.findall(r"Flags=(\S+)", gres)) == {flag}


def test_slurmd_would_notice_cpu_numbers_for_cores(tmp_path):
    gres = "Name=gpu Type=h100 File=/dev/nvidia0 Cores=0-51,104-155\n"
    hardware = "Sockets=2 CoresPerSocket=52 ThreadsPerCore=2"
    assert "Invalid GRES data" in read_by_slurmd(gres, "n1", hardware, 1, tmp_path)
