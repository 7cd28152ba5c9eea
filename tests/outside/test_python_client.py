"""A Python client, generated from our protos by Google's compiler, calls every RPC."""

import importlib
import itertools
import os
import subprocess
import sys

import grpc
import pytest
from google.protobuf import descriptor_pool, json_format, message_factory
from rpc_cases import CASES, CLUSTER_SERVICE, NAMES, NODE_SERVICE, RPCS

MODULES = {NODE_SERVICE: "gpu_topology", CLUSTER_SERVICE: "cluster_topology"}


@pytest.fixture(scope="module")
def stubs(repository, tmp_path_factory):
    out, proto = tmp_path_factory.mktemp("stubs"), repository / "proto"
    command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{proto}", f"--python_out={out}"]
    files = sorted(proto.glob("gputopo/v1/*.proto"))
    subprocess.run([*command, f"--grpc_python_out={out}", *files], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(out)
        yield out


def connect(address):
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])


@pytest.mark.parametrize(("service", "method"), RPCS)
def test_rpc(stubs, serve, service, method):
    module = importlib.import_module(f"gputopo.v1.{MODULES[service]}_pb2_grpc")
    methods = descriptor_pool.Default().FindServiceByName(service).methods_by_name
    assert set(methods) == set(CASES[service])
    case = CASES[service][method]
    request = message_factory.GetMessageClass(methods[method].input_type)()
    json_format.ParseDict(case.request, request)

    with connect(serve(service)) as channel:
        stub = getattr(module, f"{service.rpartition('.')[2]}Stub")(channel)
        answer = getattr(stub, method)(request, timeout=20)
        replies = answer if methods[method].server_streaming else [answer]
        case.check(
            *(
                json_format.MessageToDict(reply, always_print_fields_with_no_presence=True)
                for reply in itertools.islice(replies, case.replies)
            )
        )


@pytest.mark.parametrize("service", CASES)
def test_health(serve, service):
    with connect(serve(service)) as channel:
        reply = channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=20)
    # Field 1, `status`, is 1: SERVING.
    assert reply == b"\x08\x01"


def test_the_example_places_a_job_or_says_why_not(stubs, serve, repository):
    command = [sys.executable, repository / "examples/python/place.py", serve(CLUSTER_SERVICE)]
    options = {"env": {**os.environ, "PYTHONPATH": str(stubs)}, "capture_output": True}

    placed = subprocess.run([*command, "8"], text=True, **options)
    assert placed.returncode == 0, placed.stderr
    shares = dict(line.split() for line in placed.stdout.splitlines())
    assert set(shares) <= set(NAMES[:3])
    assert len({uuid for uuids in shares.values() for uuid in uuids.split(",")}) == 8

    refused = subprocess.run([*command, "9"], text=True, **options)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert refused.stderr.startswith("no placement: ")
