"""Every kind of simulated fault, and what the manual says that it must rule out."""

from dataclasses import dataclass

GPUS_BY_PRESET = {"hgx-h100": 8, "dgx1-v100": 8, "mi300x": 8, "gb200-nvl72": 4, "ualoe-pod": 4}
FLEET = "hgx-h100=31,dgx1-v100=1,mi300x=3,gb200-nvl72=12,ualoe-pod=4"
EVERY_GPU = frozenset(range(8))
STRUCK = frozenset({2})


@dataclass(frozen=True)
class Case:
    node: str
    # Empty for a sound node. A fault strikes GPU 2.
    fault: str = ""
    severity: str = "ok"
    # The GPUs that may take no job, and those that may take only a job on their own node.
    ruled_out: frozenset[int] = frozenset()
    kept_at_home: frozenset[int] = frozenset()
    # The codes of its findings, where that is not just the fault's name.
    codes: frozenset[str] | None = None
    # False where only a comparison with other nodes shows the fault.
    agent_knows: bool = True
    is_exported: bool = True
    gpus_listed: int | None = None

    @property
    def expected_codes(self) -> set[str]:
        return set(self.codes or {self.fault} - {""})

    @property
    def gpus(self) -> set[int]:
        preset = self.node.rpartition("-")[0]
        return set(range(GPUS_BY_PRESET[preset] if self.gpus_listed is None else self.gpus_listed))

    @property
    def usable(self) -> set[int]:
        return self.gpus - self.ruled_out

    @property
    def usable_across_nodes(self) -> set[int]:
        return self.usable - self.kept_at_home

    def as_its_agent_sees_it(self) -> "Case":
        return self if self.agent_knows else Case(self.node)


SILENT = Case(
    "hgx-h100-1",
    "silent",
    "unknown",
    codes=frozenset({"unreachable"}),
    is_exported=False,
    gpus_listed=0,
)
CASES = [
    SILENT,
    Case("hgx-h100-2", "stale", "unknown", EVERY_GPU, is_exported=False),
    Case("hgx-h100-3", "no-gpus", "warn", is_exported=False, gpus_listed=0),
    Case("hgx-h100-4", "gpu-lost", "fail", STRUCK, is_exported=False),
    Case("hgx-h100-5", "gpu-unreadable", "unknown", STRUCK, is_exported=False),
    Case("hgx-h100-6", "needs-recovery", "fail", STRUCK),
    Case("hgx-h100-7", "nvlink-down", "fail", STRUCK),
    Case("hgx-h100-8", "links-missing", "fail", STRUCK),
    Case("hgx-h100-9", "link-slow", "warn"),
    Case("hgx-h100-10", "pcie-width", "warn"),
    Case("hgx-h100-11", "pcie-speed", "warn"),
    Case("hgx-h100-12", "acs-redirect", "warn"),
    Case("hgx-h100-13", "flat-topology", "warn"),
    Case("hgx-h100-14", "fabric-unhealthy", "fail", STRUCK),
    Case("hgx-h100-15", "ecc-errors", "fail", STRUCK),
    Case("hgx-h100-16", "link-errors", "warn"),
    Case("hgx-h100-17", "xid", "fail", STRUCK),
    Case("hgx-h100-18", "gpu-throttled", "fail", STRUCK),
    Case("hgx-h100-19", "nic-down", "fail", kept_at_home=STRUCK),
    Case("hgx-h100-20", "odd-node", "warn", agent_knows=False),
    # The second of these takes a UUID of the first.
    Case(
        "hgx-h100-21", "", "unknown", STRUCK, codes=frozenset({"duplicate-gpu"}), agent_knows=False
    ),
    Case("hgx-h100-22", "duplicate-gpu", "unknown", STRUCK, agent_knows=False, is_exported=False),
    Case("hgx-h100-23"),
    Case("hgx-h100-24"),
    Case("hgx-h100-25", "switch-errors", "fail", EVERY_GPU),
    Case("hgx-h100-26", "cuda-failed", "fail", EVERY_GPU),
    Case("hgx-h100-27", "power-limit", "warn"),
    Case("hgx-h100-28", "ecc-off", "warn"),
    Case("hgx-h100-29", "flapping", "warn"),
    Case("hgx-h100-30", "nic-slow", "warn"),
    Case("hgx-h100-31", "nic-errors", "warn"),
    Case(
        "dgx1-v100-1",
        "link-asymmetric",
        "fail",
        STRUCK,
        codes=frozenset({"link-asymmetric", "links-missing"}),
    ),
    Case("mi300x-1", "xgmi-down", "fail", frozenset({0, 2})),
    Case("mi300x-2"),
    Case("mi300x-3", "gpu-reset", "warn"),
    Case("gb200-nvl72-1", "gpu-missing", "fail", is_exported=False, gpus_listed=3),
    Case("gb200-nvl72-2", "c2c-down", "fail", STRUCK),
    Case("gb200-nvl72-3", "fabric-starting", "warn", EVERY_GPU, is_exported=False),
    Case("gb200-nvl72-4", "fabric-stuck", "fail", EVERY_GPU, is_exported=False),
    Case("gb200-nvl72-5", "fabric-failed", "fail", STRUCK, is_exported=False),
    Case("gb200-nvl72-6", "fabric-split", "warn", agent_knows=False),
    # The two GPUs of a Grace CPU share its NICs.
    Case("gb200-nvl72-7", "nic-down", "fail", kept_at_home=frozenset({2, 3})),
    *(Case(f"gb200-nvl72-{number}") for number in range(8, 13)),
    Case("ualoe-pod-1", "pod-mismatch", "fail", STRUCK),
    Case("ualoe-pod-2", "nic-gid", "fail", kept_at_home=STRUCK),
    *(Case(f"ualoe-pod-{number}") for number in range(3, 5)),
]
