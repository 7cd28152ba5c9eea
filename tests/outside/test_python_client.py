"""A Python client, generated from our protos by Google's compiler, calls every RPC."""

import importlib
import itertools
import subprocess
import sys
from subprocess import PIPE

import grpc
import pytest
from google.protobuf import descriptor_pool, json_format, message_factory
from rpc_cases import CASES, CLUSTER_SERVICE, NODE_SERVICE, RPCS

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


@pytest.fixture
def scheduler(stubs, repository, binaries, simulate, spawn, free_port):
    """Runs the example over a fleet, and gives its process."""

    def start(fleet, *jobs, faults=()):
        nodes = simulate(fleet, *(f"--fault={fault}" for fault in faults))
        address = f"127.0.0.1:{free_port()}"
        spawn([binaries / "topoctl", "serve", "--listen", address, "--nodes", f"@{nodes}"])
        command = [sys.executable, repository / "examples/python/scheduler.py", address, *jobs]
        environment = {"PYTHONPATH": str(stubs)}
        return spawn(["timeout", "100", *command], env=environment, stdout=PIPE, text=True)

    return start


def gpus_in(line):
    shares = (share.split(":") for share in line.split()[2:])
    return {(node, gpu) for node, gpus in shares for gpu in gpus.split(",")}


def test_the_example_gives_no_gpu_to_two_jobs_and_drops_what_can_never_fit(scheduler):
    sizes = {"a": 12, "b": 8, "c": 3, "d": 16, "e": 1}
    jobs = [f"{name}:{gpus}:0.3" for name, gpus in sizes.items()]
    process = scheduler("hgx-h100=2", *jobs, "huge:17:1")
    running, started = {}, []
    lines = process.stdout.readlines()
    for line in lines:
        verb, name = line.replace(":", " ").split()[:2]
        if verb == "start":
            assert len(gpus_in(line)) == sizes[name]
            assert not any(gpus_in(line) & held for held in running.values())
            running[name] = gpus_in(line)
            started.append(name)
        elif verb == "finish":
            del running[name]
    assert process.wait() == 0
    assert (started, running) == (["a", "c", "e", "b", "d"], {})
    assert any(line.startswith("drop huge: 17 GPUs wanted") for line in lines)


def test_the_example_stops_a_job_on_a_fault_and_starts_it_again_after_the_repair(scheduler):
    # The fault keeps coming back, so that a slow start cannot miss it.
    faults = [f"hgx-h100-2:gpu-lost:5@{second}s+2s" for second in range(2, 100, 4)]
    process = scheduler("hgx-h100=2", "train:16:1000", faults=faults)
    first, stop, again = (process.stdout.readline() for _ in range(3))
    assert len(gpus_in(first)) == 16
    assert stop.startswith("stop train: hgx-h100-2 gpu5: gpu-lost")
    assert again == first
