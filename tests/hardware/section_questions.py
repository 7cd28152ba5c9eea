"""Asks the driver what its documents leave open, and saves the raw answers as fixtures."""

import json
import subprocess
import sys
import time
from pathlib import Path

import binding
import cluster_probe
import pynvml
import resource_manager
from agent import Agent
from binding import Handle, field_reply, get
from libcuda import Cuda
from report import Json, NotRunError, Section

# Link count, links to switches, PCIe bytes sent; then data sent, speed, state and version.
GPU_FIELDS, LINK_FIELDS = (91, 147, 197), (138, 164, 165, 166)


def run(section: Section, agent: Agent) -> None:
    gpus = agent.gpus()
    with binding.devices() as handles:
        for gpu in gpus:
            ask_nvml(section, gpu, handles[gpu["uuid"]])
    for question in (ask_costs, ask_sm_tables):
        try:
            question(section, gpus)
        except NotRunError as reason:
            section.not_run.append(str(reason))


def from_program(name: str, *arguments: str) -> Json:
    command = [sys.executable, Path(__file__).with_name(name), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    if done.returncode != 0:
        raise NotRunError(f"{name}: {done.stderr.strip().rpartition(chr(10))[2]}")
    return json.loads(done.stdout.splitlines()[-1])


def ask_nvml(section: Section, gpu: Json, handle: Handle) -> None:
    """Which coding link versions have, what a lone GPU says, and which counters answer."""
    fabric = binding.fabric_info(handle)
    answers = {
        "model": gpu["model"],
        "driver": gpu["driverVersion"],
        "fields_as_code_and_value": {field: field_reply(handle, field) for field in GPU_FIELDS},
        "links": [ask_link(handle, link) for link in range(pynvml.NVML_NVLINK_MAX_LINKS)],
        "fabric_record": fabric and type(fabric).__name__,
        "fabric_record_hex": fabric and bytes(fabric).hex(),
        "fabric": fabric and [fabric.state, fabric.status, bytes(fabric.clusterUuid).hex()],
        "gpm_sm_busy_percent": ask_gpm(handle),
    }
    section.save(f"answers-gpu{gpu['index']}", answers)
    if gpu["index"] == 0:
        brief = {key: answers[key] for key in ("fields_as_code_and_value", "fabric")}
        brief |= {"link 0": answers["links"][0], "gpm": answers["gpm_sm_busy_percent"]}
        section.notes += [f"GPU 0 {key}: {value}" for key, value in brief.items()]


def ask_link(handle: Handle, link: int) -> Json:
    far = get("NvLinkRemotePciInfo", handle, link)
    return {
        "state": get("NvLinkState", handle, link),
        "version": get("NvLinkVersion", handle, link),
        "far_type": get("NvLinkRemoteDeviceType", handle, link),
        # The record's own bytes, because a hidden peer's bus id need not be text.
        "far_bus_id": far and bytes(far)[36:68].partition(b"\0")[0].decode("latin-1"),
        "fields": {field: field_reply(handle, field, link) for field in LINK_FIELDS},
    }


def ask_gpm(handle: Handle) -> float | str:
    """One metric from GPU performance monitoring, or why there is none."""
    try:
        if not pynvml.nvmlGpmQueryDeviceSupport(handle).isSupportedDevice:
            return "not supported"
        request = pynvml.c_nvmlGpmMetricsGet_t()
        request.version, request.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, 1
        request.metrics[0].metricId = pynvml.NVML_GPM_METRIC_SM_UTIL
        request.sample1 = pynvml.nvmlGpmSampleGet(handle, pynvml.nvmlGpmSampleAlloc())
        time.sleep(0.15)
        request.sample2 = pynvml.nvmlGpmSampleGet(handle, pynvml.nvmlGpmSampleAlloc())
        pynvml.nvmlGpmMetricsGet(request)
    except pynvml.NVMLError as error:
        return str(error)
    metric = request.metrics[0]
    return f"code {metric.nvmlReturn}" if metric.nvmlReturn else metric.value


def ask_costs(section: Section, _gpus: list[Json]) -> None:
    costs = from_program("timings.py")
    section.save("costs", costs)
    section.notes += [f"{name}: {cost}" for name, cost in costs.items()]


def ask_sm_tables(section: Section, gpus: list[Json]) -> None:
    """Which size of table the driver takes, from whom, and how it numbers TPCs and GPCs."""
    tables = {}
    for gpu in gpus:
        name, table = f"GPU {gpu['index']}", resource_manager.sm_order(gpu["pciAddress"])
        section.save(f"sm-order-gpu{gpu['index']}", table)
        if "error" in table:
            section.not_run.append(f"{name} SM table: {table['error']}")
            continue
        section.holds(f"{name} takes a known size: {table['status_by_size']}", "sms" in table)
        if "sms" in table:
            tables[gpu["uuid"]] = table
            judge_table(section, gpu, table)
    if tables:
        compare_with_probe(section, [gpu for gpu in gpus if gpu["uuid"] in tables], tables)


def judge_table(section: Section, gpu: Json, table: Json) -> None:
    name, sms = f"GPU {gpu['index']}", table["sms"]
    section.notes.append(f"{name}: size {table['size']}, {len(sms)} SMs, {table['tpc_count']} TPCs")
    per_tpc = len(sms) // table["tpc_count"]
    strays = [sm for sm, entry in enumerate(sms) if entry["globalTpcId"] != sm // per_tpc]
    section.equal(f"{name} SMs whose globalTpcId is not sm / {per_tpc}", strays, [])
    masks = {}
    for entry in sms:
        masks[entry["gpcId"]] = masks.get(entry["gpcId"], 0) | 1 << entry["globalTpcId"]
    ours = {gpc["id"]: int(gpc["tpcMask"], 16) for gpc in gpu.get("gpc", {}).get("gpcs", [])}
    section.equal(f"{name} TPC masks", ours, masks)

    try:
        plain = from_program("resource_manager.py", gpu["pciAddress"])
    except NotRunError as reason:
        section.not_run.append(f"{name} SM table without root: {reason}")
        return
    section.save(f"sm-order-gpu{gpu['index']}-unprivileged", plain)
    outcome = plain.get("error", plain["status_by_size"])
    section.holds(f"{name} gives user {plain['uid']} the table: {outcome}", plain.get("sms") == sms)


def compare_with_probe(section: Section, gpus: list[Json], tables: dict[str, Json]) -> None:
    cuda = Cuda()
    devices = cuda.devices()
    for gpu in gpus:
        groups = cluster_probe.merge(cluster_probe.probe(cuda, devices[gpu["uuid"]]))
        answers = {"groups": groups}
        sms = tables[gpu["uuid"]]["sms"]
        for member in ("gpcId", "virtualGpcId"):
            ids = [sorted({sms[sm][member] for sm in group}) for group in groups]
            answers[f"{member}s_of_groups"] = ids
            section.notes.append(f"GPU {gpu['index']} {member}s of the probe's groups: {ids}")
        section.save(f"groups-gpu{gpu['index']}", answers)
