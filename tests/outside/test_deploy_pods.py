"""The programs start with the chart's own arguments, pass its probes, and find each other."""

import json
import shutil

import grpc
import pytest
from deploy_chart import pods, render
from deploy_cluster import ClusterService
from deploy_namespace import Namespace
from deploy_programs import attempt, run
from waiting import until

NODE = "node-1"


class Pod:
    """Plays the kubelet. Only paths are rewritten: the image's, and those of the mounts."""

    def __init__(self, spec, objects, binaries, certificates, directory):
        [self.container] = spec["containers"]
        self.paths = {"/usr/bin": binaries}
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            volume, place = volumes[mount["name"]], directory / mount["name"]
            place.mkdir(parents=True)
            self.paths[mount["mountPath"]] = place
            if "secret" in volume:
                roles = {"gputopo-agent-tls": "agent", "gputopo-client-tls": "client"}
                role = roles[volume["secret"]["secretName"]]
                shutil.copy(certificates / f"{role}.crt", place / "tls.crt")
                shutil.copy(certificates / f"{role}.key", place / "tls.key")
                shutil.copy(certificates / "ca.crt", place)
            if "configMap" in volume:
                files = objects[f"ConfigMap/{volume['configMap']['name']}"]["data"]
                for name, text in files.items():
                    (place / name).write_text(text)
        fields = {"spec.nodeName": NODE}
        self.env = {
            each["name"]: each.get("value") or fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
            for each in self.container.get("env", [])
        }

    def rewrite(self, word):
        for name, value in self.env.items():
            word = word.replace(f"$({name})", value)
        for inside, outside in self.paths.items():
            word = word.replace(f"{inside}/", f"{outside}/")
        return word

    def probes_pass(self):
        kinds = ("startupProbe", "readinessProbe", "livenessProbe")
        commands = [map(self.rewrite, self.container[kind]["exec"]["command"]) for kind in kinds]
        return [attempt(*command, env=self.env).returncode == 0 for command in commands]

    def topoctl(self, *arguments):
        """Plays `kubectl exec`."""
        variables = {name: self.rewrite(value) for name, value in self.env.items()}
        return attempt(self.rewrite("/usr/bin/topoctl"), *arguments, env=variables)

    def start(self, network, is_ready=True):
        assert not any(self.probes_pass())
        words = map(self.rewrite, self.container["command"] + self.container["args"])
        variables = [f"{name}={self.rewrite(value)}" for name, value in self.env.items()]
        process = network.spawn(["env", "-i", *variables, *words])
        until(lambda: process.poll() is not None or self.probes_pass() == [True, is_ready, True])
        assert process.poll() is None


@pytest.mark.parametrize(
    ("settings", "has_tls"),
    [
        ([], True),
        (["vendor=amd", "amd.privileged=true", "tls.enabled=false"], False),
        (
            [
                "featureFile.enabled=true",
                "agent.port=7000,metrics.port=7001,aggregator.port=7002,bindAddress=[::]",
                f"aggregator.groups=SwitchName=leaf1 Nodes={NODE}",
            ],
            True,
        ),
    ],
    ids=["default", "amd-plaintext", "options"],
)
def test_pods_run(binaries, repository, spawn, tmp_path, settings, has_tls):
    objects, certificates = render(*settings), tmp_path / "certs"
    run(binaries / "topoctl", "certs", certificates)
    agent, aggregator = (
        Pod(spec, objects, binaries, certificates, tmp_path / name)
        for spec, name in zip(pods(objects), "ab", strict=True)
    )
    network, hosts = Namespace(spawn), tmp_path / "hosts"
    hosts.write_text("127.0.0.1 gputopo\n")
    network.use_hosts(hosts)

    # On a first installation the headless Service has no address yet.
    aggregator.start(network, is_ready=False)
    refused = aggregator.topoctl("status")
    assert refused.returncode == 3 and "no members are known" in refused.stderr
    agent.start(network)
    hosts.write_text("127.0.0.1 gputopo gputopo-agent.gpus.svc\n")
    service = ClusterService(repository, tmp_path / "b/run/cluster.sock", tmp_path)
    until(lambda: service.states() == {NODE: "FRESH"}, grpc.RpcError)
    until(lambda: all(aggregator.probes_pass()))
    [node] = json.loads(aggregator.topoctl("status", "-ojson").stdout)["nodes"]
    assert (node["name"], node["state"]) == (NODE, "fresh")

    ports = {
        (role, port["name"]): port["port"]
        for role in ("agent", "aggregator")
        for port in objects[f"Service/gputopo-{role}"]["spec"]["ports"]
    }
    files = [certificates / name for name in ("client.crt", "client.key", "ca.crt")]

    def credentials(*names):
        return [word for pair in zip(names, files, strict=True) for word in pair if has_tls]

    for role in ("agent", "aggregator"):
        ping = [binaries / "topoctl", "ping", "-ojson", f"--nodes=127.0.0.1:{ports[role, 'grpc']}"]
        network.run(*ping, *credentials("--tls-cert", "--tls-key", "--tls-ca"))
        [without_key] = json.loads(attempt(*network.enter, *ping).stdout)["nodes"]
        assert without_key["serving"] is not has_tls
    # This is what an operator does through `kubectl port-forward`.
    forwarded = f"--cluster=127.0.0.1:{ports['aggregator', 'grpc']}"
    status = [binaries / "topoctl", "status", forwarded]
    assert NODE in network.run(*status, *credentials("--tls-cert", "--tls-key", "--tls-ca"))
    url = f"{'https' if has_tls else 'http'}://gputopo:{ports['agent', 'metrics']}/metrics"
    curl = ["curl", "--fail", "--noproxy", "*", *credentials("--cert", "--key", "--cacert")]
    assert "gputopo_" in network.run(*curl, url)
    assert (tmp_path / "a/features/gputopo").exists() == ("featureFile.enabled=true" in settings)
