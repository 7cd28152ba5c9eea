"""Our GPC masks against where thread-block clusters really run."""

import cluster_probe
from agent import Agent
from libcuda import Cuda
from report import Json, Section

MULTIPROCESSOR_COUNT, CLUSTER_LAUNCH = 16, 120
# True of every GPU that has clusters.
SMS_PER_TPC = 2


def run(section: Section, agent: Agent) -> None:
    cuda = Cuda()
    devices = cuda.devices()
    for gpu in agent.gpus():
        name, device = f"GPU {gpu['index']}", devices.get(gpu["uuid"])
        if device is None or not cuda.attribute(CLUSTER_LAUNCH, device):
            section.not_run.append(f"{name}: the probe needs Hopper or later, with MIG off")
            continue
        clusters = cluster_probe.probe(cuda, device)
        groups = cluster_probe.merge(clusters)
        section.save(f"probe-gpu{gpu['index']}", {"groups": groups, "ours": gpu.get("gpc")})
        if "gpc" in gpu:
            judge(section, name, gpu["gpc"], groups, cuda.attribute(MULTIPROCESSOR_COUNT, device))
        else:
            section.holds(f"{name} has a GPC map: {gpu['problems']}", False)


def judge(section: Section, name: str, layout: Json, groups: list[list[int]], sms: int) -> None:
    masks = {gpc["id"]: int(gpc["tpcMask"], 16) for gpc in layout["gpcs"]}

    def owners(sm: int) -> list[int]:
        return [gpc for gpc, mask in masks.items() if mask >> sm // SMS_PER_TPC & 1]

    counts = [gpc["tpcCount"] for gpc in layout["gpcs"]]
    section.equal(f"{name} TPC counts", counts, [mask.bit_count() for mask in masks.values()])
    section.equal(f"{name} SMs in the masks", sum(counts) * SMS_PER_TPC, sms)
    section.equal(f"{name} SM count", layout.get("smCount", sms), sms)
    section.equal(f"{name} SMs not in one GPC", [s for s in range(sms) if len(owners(s)) != 1], [])
    for group in groups:
        spanned = sorted({gpc for sm in group for gpc in owners(sm)})
        section.holds(f"{name} SMs {group} lie in one GPC: ours {spanned}", len(spanned) == 1)

    # Lone TPCs never meet the rest of their GPC, so the groups need not equal the GPCs. But a
    # probe that joined few TPCs proves nothing, and two large groups in one GPC mean a coarse map.
    large = [group for group in groups if len(group) >= max(cluster_probe.SIZES)]
    joined = sum(map(len, large))
    section.holds(f"{name} probe joined most SMs: {joined} of {sms}", joined >= sms * 3 / 4)
    homes = [gpc for group in large for gpc in owners(group[0])]
    section.holds(f"{name} large groups have a GPC each: {homes}", len(homes) == len(set(homes)))
    section.notes.append(f"{name}: GPCs of {counts} TPCs; groups of {list(map(len, groups))} SMs")
