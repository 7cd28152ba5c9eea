"""A small gang scheduler on `topoctl serve`. It only prints what it would start and stop.

A job gets all its GPUs or none. Jobs are tried in order, and a later one may pass one that does
not fit yet. A job whose GPU fails goes back to the head of the queue.

From the repository's root:

    pip install grpcio grpcio-tools
    mkdir -p /tmp/stubs
    python -m grpc_tools.protoc -I proto --python_out=/tmp/stubs --grpc_python_out=/tmp/stubs \
        proto/gputopo/v1/*.proto
    PYTHONPATH=/tmp/stubs python examples/python/scheduler.py HOST:PORT train:16:60 eval:2:5
"""

import argparse
import queue
import threading
import time
from dataclasses import dataclass, field

import grpc
from gputopo.v1.cluster_pb2 import NODE_STATE_FRESH, ClusterNode
from gputopo.v1.cluster_topology_pb2 import (
    PlaceJobsRequest,
    WatchClusterRequest,
    WatchClusterResponse,
)
from gputopo.v1.cluster_topology_pb2_grpc import ClusterTopologyStub
from gputopo.v1.placement_pb2 import PROSPECT_NEVER, NodeGpus, PlacedNode, PlaceRequest

MAX_JOBS_IN_A_CALL = 128
TICK_SECONDS = 0.2


@dataclass
class Job:
    name: str
    gpus: int
    seconds: float
    # The rest is set while it runs. Its nodes are in rank order.
    nodes: list[PlacedNode] = field(default_factory=list)
    revision: int = 0
    ends_at: float = 0.0


def parse_job(text: str) -> Job:
    try:
        name, gpus, seconds = text.split(":")
        job = Job(name, int(gpus), float(seconds))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text} is not NAME:GPUS:SECONDS") from None
    if job.gpus < 1:
        raise argparse.ArgumentTypeError(f"{job.name} needs at least one GPU")
    return job


def say(line: str) -> None:
    print(line, flush=True)


def watch(service: ClusterTopologyStub, changes: queue.Queue[WatchClusterResponse]) -> None:
    """Follows the cluster, and takes up where it left off when the stream breaks."""
    request = WatchClusterRequest(states_only=True)
    while True:
        try:
            for change in service.WatchCluster(request):
                request.resume.CopyFrom(change.cursor)
                changes.put(change)
        except grpc.RpcError:
            time.sleep(1)


class Scheduler:
    def __init__(self, service: ClusterTopologyStub, jobs: list[Job]) -> None:
        self.service = service
        self.waiting = jobs
        self.running: list[Job] = []
        self.nodes: dict[str, ClusterNode] = {}

    def take_in(self, change: WatchClusterResponse) -> None:
        if change.resync:
            self.nodes.clear()
            # Another process counts its revisions afresh.
            for job in self.running:
                job.revision = 0
        self.nodes.update((node.name, node) for node in change.nodes)
        for name in change.removed:
            self.nodes.pop(name, None)
        if change.complete:
            self.stop_jobs_on_faults(change.revision)

    def stop_jobs_on_faults(self, revision: int) -> None:
        for job in list(self.running):
            # A job that was placed on a newer view may have a GPU whose repair is still on its way.
            if job.revision <= revision and (fault := self.fault_under(job)):
                say(f"stop {job.name}: {fault}")
                self.running.remove(job)
                self.waiting.insert(0, job)

    def fault_under(self, job: Job) -> str | None:
        for placed in job.nodes:
            node = self.nodes.get(placed.name)
            # An agent that is silent, or is being upgraded, is no reason to stop a job.
            if node is None or node.state != NODE_STATE_FRESH:
                continue
            usable = node.usable.across_nodes if len(job.nodes) > 1 else node.usable.on_node
            for gpu in placed.gpus:
                if gpu.index not in usable:
                    codes = ", ".join(sorted({finding.code for finding in node.findings}))
                    return f"{node.name} gpu{gpu.index}: {codes}"
        return None

    def finish_jobs(self) -> None:
        for job in list(self.running):
            if job.ends_at <= time.monotonic():
                say(f"finish {job.name}")
                self.running.remove(job)

    def start_jobs(self) -> None:
        jobs = self.waiting[:MAX_JOBS_IN_A_CALL]
        # The service keeps no allocations. UUIDs name a GPU even if indexes shift.
        allocations = [
            NodeGpus(node=node.name, names=[gpu.uuid for gpu in node.gpus])
            for job in self.running
            for node in job.nodes
        ]
        request = PlaceJobsRequest(
            jobs=[PlaceRequest(gpus=job.gpus) for job in jobs], allocations=allocations
        )
        try:
            reply = self.service.PlaceJobs(request, timeout=20)
        except grpc.RpcError as error:
            if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                raise
            return
        for job, outcome in zip(jobs, reply.outcomes, strict=True):
            if outcome.HasField("placement"):
                self.start(job, list(outcome.placement.nodes), reply.revision)
            elif outcome.refusal.prospect == PROSPECT_NEVER:
                say(f"drop {job.name}: {outcome.refusal.message}")
                self.waiting.remove(job)

    def start(self, job: Job, nodes: list[PlacedNode], revision: int) -> None:
        job.nodes = nodes
        job.revision = revision
        job.ends_at = time.monotonic() + job.seconds
        self.waiting.remove(job)
        self.running.append(job)
        shares = (f"{node.name}:{','.join(str(gpu.index) for gpu in node.gpus)}" for node in nodes)
        say(f"start {job.name}: {' '.join(shares)}")

    def run(self) -> None:
        changes: queue.Queue[WatchClusterResponse] = queue.Queue()
        threading.Thread(target=watch, args=(self.service, changes), daemon=True).start()
        while self.waiting or self.running:
            if self.waiting:
                self.start_jobs()
            time.sleep(TICK_SECONDS)
            while not changes.empty():
                self.take_in(changes.get())
            self.finish_jobs()


def main() -> None:
    parser = argparse.ArgumentParser(description="Schedule jobs through topoctl serve.")
    parser.add_argument("address", help="where topoctl serve listens, as HOST:PORT")
    parser.add_argument("jobs", nargs="+", type=parse_job, metavar="NAME:GPUS:SECONDS")
    arguments = parser.parse_args()
    channel = grpc.insecure_channel(arguments.address)
    Scheduler(ClusterTopologyStub(channel), arguments.jobs).run()


if __name__ == "__main__":
    main()
