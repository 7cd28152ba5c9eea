"""Real Slurm loads the topology that we write, and we read what it and ibnetdiscover print."""

import os
import re
from pathlib import Path

import pytest
from deploy_namespace import Namespace
from deploy_programs import attempt, run
from waiting import until

pytestmark = pytest.mark.heavy

ISLANDS = """
SwitchName=a1 Nodes=hgx-h100-[1-4],storage
SwitchName=a2 Nodes=hgx-h100-[5-8]
SwitchName=left Switches=a[1-2]
SwitchName=right Switches=a[1-2]
SwitchName=b Nodes=hgx-h100-[9-14]
"""

BLOCKS = """
BlockName=d Nodes=hgx-h100-[1-4]
BlockName=c Nodes=hgx-h100-[9-12]
BlockName=b Nodes=hgx-h100-[5-8]
BlockName=a Nodes=hgx-h100-[13-16]
BlockSizes=4,8
"""


class Site:
    """Sixteen nodes, and a Slurm that is given what we export for them."""

    def __init__(self, topoctl, start_slurm, directory):
        self.topoctl = topoctl
        self.start_slurm = start_slurm
        self.directory = directory

    def export(self, groups, file="topology.conf"):
        return run(*self.topoctl, "export", file, "--groups", "-", input=groups)

    def load(self, groups, file="topology.conf"):
        text = self.export(groups, file)
        self.directory.mkdir()
        (self.directory / file).write_text(text)
        settings = re.findall(r"TopologyPlugin=[a-z/]+", text)
        settings += ["NodeName=hgx-h100-[1-16] State=IDLE", "PartitionName=p Nodes=ALL Default=YES"]
        (self.directory / "site.conf").write_text("\n".join(settings) + "\n")

    def ask(self, *command):
        return attempt(*self.start_slurm, self.directory, *command)

    def nodes_for(self, *options):
        """The numbers of the nodes that a job would get, or None if it is refused."""
        said = self.ask("sbatch", "--test-only", *options, "--wrap", "true").stderr
        if "Requested node configuration is not available" in said:
            return None
        chosen = re.search(r"on nodes hgx-h100-(\S+)", said)
        assert chosen, said
        return chosen[1]


@pytest.fixture
def topoctl(binaries, simulate):
    return [binaries / "topoctl", "--nodes", f"@{simulate('hgx-h100=16')}"]


@pytest.fixture
def site_with(topoctl, repository, tmp_path):
    def make(release):
        assert os.geteuid() == 0, "Slurm's daemons need root"
        root = Path(os.environ["GPUTOPO_REAL_SLURM"].split(":")[release])
        return Site(topoctl, [repository / "tests/standins/real-slurm", root], tmp_path / "slurm")

    return make


OLD = 0
NEW = -1
FILES = [(OLD, "topology.conf"), (NEW, "topology.conf"), (NEW, "topology.yaml")]


@pytest.mark.parametrize(("release", "file"), FILES)
def test_no_job_spans_two_islands(site_with, release, file):
    site = site_with(release)
    site.load(ISLANDS, file)
    assert site.nodes_for("--nodes=8") == "[1-8]"
    assert site.nodes_for("--nodes=9") is None
    assert site.nodes_for("--nodelist=hgx-h100-[8-9]") is None
    assert site.nodes_for("--nodelist=hgx-h100-[15-16]") == "[15-16]"
    assert site.nodes_for("--nodelist=hgx-h100-[14-15]") is None


@pytest.mark.parametrize(("release", "file"), FILES)
@pytest.mark.parametrize("groups", ["SwitchName=a Nodes=ALL", "SwitchName=a Nodes=hgx-h100-1"])
def test_a_single_island_holds_every_node(site_with, release, file, groups):
    site = site_with(release)
    site.load(groups, file)
    assert site.nodes_for("--nodes=16") == "[1-16]"


@pytest.mark.parametrize(("release", "file"), FILES)
def test_blocks_keep_their_neighbours(site_with, release, file):
    site = site_with(release)
    site.load(BLOCKS, file)
    assert site.nodes_for("--nodes=8") in ("[1-4,9-12]", "[5-8,13-16]")


@pytest.mark.parametrize(
    ("release", "file", "subject"),
    [(*each, "topology") for each in FILES] + [(NEW, "topology.yaml", "topoconf")],
)
@pytest.mark.parametrize(
    "groups", [ISLANDS.replace(",storage", ""), BLOCKS], ids=["tree", "blocks"]
)
def test_what_scontrol_shows_reads_as_the_file_does(site_with, release, file, subject, groups):
    site = site_with(release)
    site.load(groups, file)
    shown = site.ask("scontrol", "show", subject).stdout
    assert site.export(shown) == site.export(groups)


def two_units_and_an_island():
    """Two subnets for ibsim. Node 3 has two cables swapped, and the last four are apart."""
    cables = [(f"u{unit}-rail{rail}", "spine") for unit in (1, 2) for rail in range(4)]
    for node in range(1, 13):
        rails = [0, 2, 1, 3] if node == 3 else range(4)
        unit = 1 if node <= 6 else 2
        for nic, rail in enumerate(rails):
            cables.append((f"u{unit}-rail{rail}", f"hgx-h100-{node} mlx5_{nic}"))
    apart = [("apart", f"hgx-h100-{node} mlx5_0") for node in range(13, 17)]
    return [for_ibsim(cables), for_ibsim(apart)]


def for_ibsim(cables):
    ports = {}
    for one, other in cables:
        near = ports.setdefault(one, [])
        far = ports.setdefault(other, [])
        near.append(f'[{len(near) + 1}] "{other}"[{len(far) + 1}]')
        far.append(f'[{len(far) + 1}] "{one}"[{len(near)}]')
    records = []
    for name, lines in ports.items():
        kind = "Hca" if "mlx5" in name else "Switch"
        records.append("\n".join([f'{kind} {len(lines)} "{name}"', *lines]))
    return "\n\n".join(records) + "\n"


@pytest.fixture
def ibnetdiscover(spawn, tmp_path):
    """Runs the real program on each of two simulated subnets, and joins what it prints."""
    network = Namespace(spawn)
    (tmp_path / "fabric").write_text("\n".join(two_units_and_an_island()))
    network.spawn(["ibsim", "--start", "--no-console", tmp_path / "fabric"])
    until(lambda: "@sim:ctl" in network.run("cat", "/proc/net/unix"))

    def discover(*options):
        outputs = []
        for start in ("spine", "apart"):
            # The simulator's library makes up a sysfs in the working directory.
            settings = ["env", f"--chdir={tmp_path}", f"SIM_HOST={start}"]
            outputs.append(network.run(*settings, "ibsim-run", "ibnetdiscover", *options))
        return "".join(outputs)

    return discover


def test_every_form_of_ibnetdiscover_gives_one_tree_and_one_verdict(topoctl, ibnetdiscover):
    for options in ([], ["--ports"], ["--full"], ["--grouping"], ["--show"], ["--max_hops"]):
        found = ibnetdiscover(*options)
        tree = run(*topoctl, "export", "topology.conf", "--groups", "-", input=found)
        assert tree.splitlines()[2:] == [
            "SwitchName=apart Nodes=hgx-h100-[13-16]",
            "SwitchName=u1-rail0 Nodes=hgx-h100-[1-6]",
            "SwitchName=u2-rail0 Nodes=hgx-h100-[7-12]",
            "SwitchName=spine Switches=u1-rail0,u2-rail0",
        ], options
        checked = run(*topoctl, "check", "--groups", "-", input=found)
        miscabled = re.findall(r"WARN +(\S+) +(mlx5_\d).* nic-miscabled ", checked)
        assert miscabled == [("hgx-h100-3", "mlx5_1"), ("hgx-h100-3", "mlx5_2")], checked


def test_a_name_map_replaces_the_name_of_a_node(topoctl, ibnetdiscover, tmp_path):
    guid = re.search(r'"H-(\w+)".*"hgx-h100-16 mlx5_0"', ibnetdiscover())[1]
    (tmp_path / "map").write_text(f'0x{guid} "renamed mlx5_0"\n')
    found = ibnetdiscover("--node-name-map", "map")
    tree = run(*topoctl, "export", "topology.conf", "--groups", "-", input=found)
    assert "SwitchName=apart Nodes=hgx-h100-[13-15],renamed\n" in tree


@pytest.mark.parametrize(("release", "file"), FILES)
def test_slurm_places_jobs_by_the_fabric(site_with, ibnetdiscover, release, file):
    site = site_with(release)
    site.load(ibnetdiscover(), file)
    assert site.nodes_for("--nodes=6") in ("[1-6]", "[7-12]")
    assert site.nodes_for("--nodes=12") == "[1-12]"
    assert site.nodes_for("--nodes=13") is None
