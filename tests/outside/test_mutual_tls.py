"""Mutual TLS as outside clients meet it, with certificates from `topoctl certs` and openssl."""

import re
import socket
import ssl
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import grpc
import pytest
from grpcurl import Grpcurl
from openssl import AGENT, CLIENT, Authority
from rpc_cases import CASES, CLUSTER_SERVICE, NODE_SERVICE
from waiting import until

LONG_AGO = datetime(2020, 1, 2, tzinfo=UTC)
REFLECTION = [
    f"grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
    for version in ("v1", "v1alpha")
]
STANDARD = ["grpc.health.v1.Health/Check", "grpc.health.v1.Health/Watch", *REFLECTION]
# Encoded requests, where an empty one will not do.
ONE_GPU = b"\x08\x01"
BODIES = dict.fromkeys(REFLECTION, b"\x3a\x01*") | {  # list_services: "*"
    f"{CLUSTER_SERVICE}/Place": ONE_GPU,
    f"{CLUSTER_SERVICE}/PlaceJobs": b"\x0a\x02" + ONE_GPU,
    f"{CLUSTER_SERVICE}/Score": b"\x0a\x02" + ONE_GPU,
    f"{CLUSTER_SERVICE}/Explain": b"\x0a\x0c\x0a\x0ahgx-h100-1",
}


@pytest.fixture
def authority(binaries, tmp_path):
    subprocess.run([binaries / "topoctl", "certs", tmp_path / "certs"], check=True)
    return Authority(tmp_path / "certs")


def foreign(authority):
    # Under our authority's name, so that only the signature gives it away.
    other = Authority(authority.directory.with_name("other"))
    other.create(authority.subject())
    return other.issue("foreign", CLIENT)


# How to make each, and the TLS alert that it must draw.
UNWELCOME = {
    "missing": (lambda ca: None, "CERTIFICATE_REQUIRED"),
    "expired": (lambda ca: ca.issue("expired", CLIENT, end=LONG_AGO), "CERTIFICATE_EXPIRED"),
    "foreign": (foreign, "UNKNOWN_CA|DECRYPT_ERROR"),
    "the agent's own": (lambda ca: ca.directory / "agent", "UNSUPPORTED_CERTIFICATE"),
    "no extended key usage": (lambda ca: ca.issue("any", ""), "ALERT_.*CERTIFICATE"),
}


@pytest.mark.parametrize("service", CASES)
def test_every_rpc_works_with_the_client_certificate(serve, authority, service):
    client = Grpcurl(serve(service, authority), authority.grpcurl_flags())
    for method, case in CASES[service].items():
        case.check(*client.call(f"{service}/{method}", case.request, case.replies))


def status_of(address, authority, pair, method, body):
    """Through Python's gRPC: grpcurl redials after a refusal, and reports only its timeout."""
    own = [Path(f"{pair}.{suffix}").read_bytes() for suffix in ("key", "crt") if pair]
    credentials = grpc.ssl_channel_credentials((authority.directory / "ca.crt").read_bytes(), *own)
    options = [("grpc.ssl_target_name_override", "gputopo"), ("grpc.enable_http_proxy", 0)]
    with grpc.secure_channel(address, credentials, options) as channel:
        try:
            # On the wire, a unary call is a stream of one message.
            next(channel.unary_stream(f"/{method}")(body, timeout=20))
        except grpc.RpcError as error:
            return error.code()
    return grpc.StatusCode.OK


def alert_for(address, authority, pair):
    context = ssl.create_default_context(cafile=authority.directory / "ca.crt")
    context.set_alpn_protocols(["h2"])
    if pair:
        context.load_cert_chain(f"{pair}.crt", f"{pair}.key")
    with (
        socket.create_connection(address.split(":"), timeout=20) as plain,
        pytest.raises(ssl.SSLError) as refusal,
        context.wrap_socket(plain, server_hostname="gputopo") as connection,
    ):
        connection.recv(1)
    return refusal.value.reason


@pytest.mark.parametrize("service", CASES)
@pytest.mark.parametrize("certificate", UNWELCOME)
def test_every_rpc_is_refused(serve, authority, service, certificate):
    address = serve(service, authority)
    make, alert = UNWELCOME[certificate]
    # Made like the unwelcome ones, so that the flaw is all that sets them apart.
    welcome, unwelcome = authority.issue("welcome", CLIENT), make(authority)
    assert re.search(alert, alert_for(address, authority, unwelcome))
    for method in [*(f"{service}/{method}" for method in CASES[service]), *STANDARD]:
        call = (method, BODIES.get(method, b""))
        assert status_of(address, authority, welcome, *call) == grpc.StatusCode.OK
        assert status_of(address, authority, unwelcome, *call) == grpc.StatusCode.UNAVAILABLE


@pytest.mark.parametrize("key_type", ["rsa", "ec"])
def test_a_sites_own_certificates_work(binaries, serve, tmp_path, key_type):
    authority = Authority(tmp_path / "site", key_type)
    authority.create()
    authority.issue("agent", AGENT)
    authority.issue("client", CLIENT)
    address = serve(NODE_SERVICE, authority)

    CASES[NODE_SERVICE]["GetTopology"].check(
        *Grpcurl(address, authority.grpcurl_flags()).call(f"{NODE_SERVICE}/GetTopology", {})
    )
    command = [binaries / "topoctl", "devices", "--nodes", address, *authority.our_flags("client")]
    assert "NVIDIA GB200" in subprocess.check_output(command, text=True)


def test_an_agent_warns_of_a_certificate_that_runs_out(binaries, authority, spawn, tmp_path):
    end = datetime.now(UTC) + timedelta(days=1)
    authority.issue("ending", AGENT, end=end)
    log = tmp_path / "log"
    command = [binaries / "topod", "--listen", "127.0.0.1:0", *authority.our_flags("ending")]
    with log.open("w") as stream:
        spawn(command, stderr=stream)
    until(lambda: f"ending.crt expires at {end:%Y-%m-%dT%H:%M:%SZ}" in log.read_text())
    assert "ca.crt" not in log.read_text()
