"""grpcurl, knowing nothing but what reflection tells it, calls every RPC."""

import pytest
from grpcurl import CallError, Grpcurl
from rpc_cases import CASES, CLUSTER_SERVICE, NODE_SERVICE, RPCS


@pytest.mark.parametrize(("service", "method"), RPCS)
def test_rpc(serve, service, method):
    case = CASES[service][method]
    case.check(*Grpcurl(serve(service)).call(f"{service}/{method}", case.request, case.replies))


@pytest.mark.parametrize("service", CASES)
def test_reflection_lists_exactly_the_rpcs_that_have_a_case(serve, service):
    client = Grpcurl(serve(service))
    assert {name for name in client.list() if name.startswith("gputopo.")} == {service}
    assert client.list(service) == {f"{service}.{method}" for method in CASES[service]}


@pytest.mark.parametrize("service", CASES)
def test_health(serve, service):
    client = Grpcurl(serve(service))
    for method in ("Check", "Watch"):
        for name in ("", service):
            replies = client.call(f"grpc.health.v1.Health/{method}", {"service": name})
            assert replies == ({"status": "SERVING"},)
    with pytest.raises(CallError, match="NotFound"):
        client.call("grpc.health.v1.Health/Check", {"service": "no.such.Service"})


@pytest.mark.parametrize(
    ("service", "method", "body", "code"),
    [
        (NODE_SERVICE, "ListDevices", {"devices": ["99"]}, "NotFound"),
        (NODE_SERVICE, "StreamTelemetry", {"devices": ["99"]}, "NotFound"),
        (CLUSTER_SERVICE, "ListNodes", {"nodes": "absent"}, "NotFound"),
        (CLUSTER_SERVICE, "Place", {}, "InvalidArgument"),
    ],
)
def test_a_bad_request_gets_the_documented_code(serve, service, method, body, code):
    with pytest.raises(CallError, match=f"Code: {code}"):
        Grpcurl(serve(service)).call(f"{service}/{method}", body)
