"""A grpcio server that gives the agent's own replies, already encoded, for comparison.

Usage: python_server.py DIRECTORY ADDRESS, where DIRECTORY holds a file for each method.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc


def replay(reply: bytes) -> grpc.RpcMethodHandler:
    return grpc.unary_unary_rpc_method_handler(lambda _request, _context: reply)


def main() -> None:
    directory, address = Path(sys.argv[1]), sys.argv[2]
    methods = {file.name: replay(file.read_bytes()) for file in directory.glob("[GL]*")}
    service = grpc.method_handlers_generic_handler("gputopo.v1.GpuTopology", methods)
    server = grpc.server(ThreadPoolExecutor(4), handlers=[service])
    server.add_insecure_port(address)
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main()
