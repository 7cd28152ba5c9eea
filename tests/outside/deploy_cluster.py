"""Asking `topoctl serve` over its Unix socket, which reaches into a network namespace."""

import sys
from pathlib import Path

import grpc
from deploy_programs import run
from google.protobuf import descriptor_pb2, json_format, message_factory


class ClusterService:
    def __init__(self, repository: Path, socket: Path, scratch: Path) -> None:
        descriptors = scratch / "api.binpb"
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{repository / 'proto'}"]
        run(*protoc, "--include_imports", f"-o{descriptors}", "gputopo/v1/cluster_topology.proto")
        files = descriptor_pb2.FileDescriptorSet.FromString(descriptors.read_bytes()).file
        self._messages = message_factory.GetMessages(files)
        self._socket = socket

    def call(self, method: str, **fields: object) -> dict:
        request = self._messages[f"gputopo.v1.{method}Request"](**fields)
        # gRPC's default authority for a socket is its escaped path, which is no host name.
        options = [("grpc.default_authority", "localhost")]
        with grpc.insecure_channel(f"unix:{self._socket}", options) as channel:
            send = channel.unary_unary(f"/gputopo.v1.ClusterTopology/{method}")
            reply = send(request.SerializeToString(), timeout=5)
        return json_format.MessageToDict(
            self._messages[f"gputopo.v1.{method}Response"].FromString(reply),
            always_print_fields_with_no_presence=True,
        )

    def states(self) -> dict[str, str]:
        nodes = self.call("ListNodes", states_only=True)["nodes"]
        return {node["name"]: node["state"].removeprefix("NODE_STATE_") for node in nodes}
