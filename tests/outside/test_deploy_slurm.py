"""A real Slurm controller and node run the prolog, in a private network."""

import os

import pytest
from deploy_namespace import Namespace
from deploy_programs import attempt
from waiting import until

pytestmark = pytest.mark.heavy

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
StateSaveLocation={0}
SlurmdSpoolDir={0}
SlurmctldPidFile={0}/slurmctld.pid
SlurmdPidFile={0}/slurmd.pid
GresTypes=gpu
Prolog={0}/prolog
PrologFlags=Alloc
NodeName=n1 NodeAddr=127.0.0.1 CPUs=8 Gres=gpu:8
PartitionName=all Nodes=n1 Default=YES
"""


def test_the_job_that_gets_the_faulty_gpu_drains_the_node(binaries, repository, spawn, tmp_path):
    assert os.geteuid() == 0, "Slurm's daemons need root"
    network, nodes, verdicts = Namespace(spawn), tmp_path / "nodes.txt", tmp_path / "verdicts"
    # The resolver finds no IPv4 address on a machine that has only 127.0.0.1.
    network.run("ip", "address", "add", "192.0.2.1/32", "dev", "lo")
    fleet = ["--fleet", "hgx-h100=1", "--fault", "hgx-h100-1:nvlink-down:3"]
    network.spawn([binaries / "topod", "simulate", *fleet, "--nodes-file", nodes])
    until(nodes.exists)

    # Minors run backwards, so that a prolog that was given minors would check the wrong GPUs.
    files = [tmp_path / f"nvidia{minor}" for minor in reversed(range(8))]
    for file in files:
        file.symlink_to("/dev/null")
    (tmp_path / "gres.conf").write_text("".join(f"Name=gpu File={file}\n" for file in files))
    (tmp_path / "cgroup.conf").write_text(f"CgroupPlugin=cgroup/v1\nCgroupMountpoint={tmp_path}\n")
    (tmp_path / "slurm.conf").write_text(CONFIGURATION.format(tmp_path))
    (tmp_path / "settings").write_text(f"TOPOCTL_NODES=@{nodes}\n")
    (tmp_path / "prolog").write_text(
        f"#!/bin/sh\nPATH={binaries} GPUTOPO_PROLOG_SETTINGS={tmp_path}/settings "
        f"{repository}/deploy/slurm/prolog\n"
        f'status=$?\necho "$SLURM_JOB_GPUS: $status" >>{verdicts}\nexit $status\n'
    )
    (tmp_path / "prolog").chmod(0o755)
    slurm = ["env", f"SLURM_CONF={tmp_path}/slurm.conf"]
    network.spawn([*slurm, "slurmctld", "-D"])
    network.spawn([*slurm, "slurmd", "-D", "-N", "n1"])

    def node_state():
        return attempt(*network.enter, *slurm, "sinfo", "--noheader", "--format=%t %E").stdout

    until(lambda: node_state().startswith("idle "))
    network.run(*slurm, "salloc", "--no-shell", "--gpus=3")
    assert until(verdicts.read_text, FileNotFoundError) == "0,1,2: 0\n"
    assert node_state().startswith("mix ")

    network.spawn([*slurm, "salloc", "--no-shell", "--gpus=1"])
    until(lambda: verdicts.read_text() == "0,1,2: 0\n3: 1\n")
    # Slurm cancels the job once it hears of the failure, and must then keep our reason.
    until(lambda: network.run(*slurm, "squeue", "--noheader", "--format=%i") == "1\n")
    assert node_state().startswith("drng gputopo: hgx-h100-1 nvlink-down gpu3")
