"""The parts of the hardware check that only a GPU would otherwise exercise can pass, and fail."""

import importlib

import pytest

MASKS = [0x55, 0x1AA]
# Two GPCs whose TPCs alternate, and a lone TPC that the probe cannot join to its GPC.
GROUPS = [[0, 1, 4, 5, 8, 9, 12, 13], [2, 3, 6, 7, 10, 11, 14, 15], [16, 17]]


@pytest.fixture
def module(repository, monkeypatch):
    monkeypatch.syspath_prepend(repository / "tests/hardware")
    return importlib.import_module


@pytest.fixture
def section(module, tmp_path):
    return module("report").Section("test", tmp_path)


@pytest.mark.parametrize(
    ("masks", "groups", "complaint"),
    [
        (MASKS, GROUPS, None),
        ([0x0F, 0x1F0], GROUPS, "lie in one GPC"),
        ([0x1FF], GROUPS, "a GPC each"),
        ([0x55, 0xAA], GROUPS, "SMs in the masks"),
        (MASKS, [[sm, sm + 1] for sm in range(0, 18, 2)], "joined most SMs"),
    ],
    ids=["right", "consecutive runs", "too coarse", "a TPC short", "a probe that joined nothing"],
)
def test_the_probe_judges_a_map(module, section, masks, groups, complaint):
    gpcs = [
        {"id": number, "tpcMask": hex(mask), "tpcCount": mask.bit_count()}
        for number, mask in enumerate(masks)
    ]
    module("section_gpc").judge(section, "GPU 0", {"gpcs": gpcs}, groups, 18)
    assert section.verdict() == ("FAILED" if complaint else "passed")
    assert (complaint or "") in "".join(section.failed)


def test_clusters_merge_through_shared_sms(module):
    clusters = {frozenset(sms) for sms in ([0, 1], [4, 5], [1, 4], [2, 3])}
    assert module("cluster_probe").merge(clusters) == [[0, 1, 4, 5], [2, 3]]


def test_the_matrix_keeps_a_blank_cell_and_drops_padding(module):
    text = (
        "\t\x1b[4mGPU0\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m\n"
        "GPU0\t X \tPIX\t\t0\t\tN/A\nNIC0\tPIX\t X \n\nNIC Legend:\n\n  NIC0: mlx5_3\n"
    )
    row = {"GPU0": "X", "mlx5_3": "PIX", "CPU Affinity": "", "NUMA Affinity": "0"}
    assert module("smi").parse_matrix(text) == {"GPU0": row | {"GPU NUMA ID": "N/A"}}


def test_inactive_links_have_no_rate(module):
    text = "GPU 0: A (UUID: GPU-a)\n\t Link 0: <inactive>\n\t Link 1: 26.562 GB/s\n"
    assert module("smi").parse_links(text) == {"GPU-a": {1: 26.562}}


def test_a_field_on_one_side_only_is_a_difference(section):
    section.same_fields("GPU", {"a": "1", "b": 0, "c": ""}, {"a": 1, "d": False})
    assert section.failed == ["GPU b: ours 0, theirs None", "GPU d: ours None, theirs False"]


def test_a_section_passes_only_if_all_of_it_ran(section):
    assert section.verdict() == "NOT RUN"
    section.equal("one", 1, 1)
    assert section.verdict() == "passed"
    section.not_run.append("no tool")
    assert section.verdict() == "NOT RUN"
