"""Ask `topoctl serve` for GPUs that share NVLink, XGMI or UALink.

From the repository's root:

    pip install grpcio grpcio-tools
    mkdir -p /tmp/stubs
    python -m grpc_tools.protoc -I proto --python_out=/tmp/stubs --grpc_python_out=/tmp/stubs \
        proto/gputopo/v1/*.proto
    PYTHONPATH=/tmp/stubs python examples/python/place.py HOST:PORT 8
"""

import argparse
import sys

import grpc
from gputopo.v1.cluster_topology_pb2_grpc import ClusterTopologyStub
from gputopo.v1.placement_pb2 import Guarantees, PlaceRequest


def main() -> None:
    parser = argparse.ArgumentParser(description="Ask topoctl serve for linked GPUs.")
    parser.add_argument("address", help="where topoctl serve listens, as HOST:PORT")
    parser.add_argument("gpus", type=int, help="how many GPUs the job needs")
    arguments = parser.parse_args()

    # The service keeps no allocations: a scheduler also passes what it has handed out, as `busy`.
    request = PlaceRequest(gpus=arguments.gpus, guarantees=Guarantees(linked=True))
    with grpc.insecure_channel(arguments.address) as channel:
        reply = ClusterTopologyStub(channel).Place(request, timeout=5)

    if reply.HasField("refusal"):
        sys.exit(f"no placement: {reply.refusal.message}")
    for node in reply.placement.nodes:
        print(node.name, ",".join(gpu.uuid for gpu in node.gpus))


if __name__ == "__main__":
    main()
