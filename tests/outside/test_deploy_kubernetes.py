"""A real kube-apiserver accepts the chart and the exported labels."""

import json

import pytest
from deploy_chart import CHART, TEMPLATE, flags
from deploy_kubernetes import ApiServer
from deploy_programs import addresses, run

pytestmark = pytest.mark.heavy
RESTRICTED = ["kernelLog.enabled=false", "state.directory="]


@pytest.fixture
def api(spawn, tmp_path):
    return ApiServer(spawn, tmp_path)


def test_the_chart_installs_and_can_meet_the_restricted_standard(api):
    api.run("kubectl", "create", "namespace", "gpus")
    api.run("kubectl", "label", "namespace", "gpus", "pod-security.kubernetes.io/warn=restricted")
    apply = ["kubectl", "apply", "--server-side", "--dry-run=server", "--validate=strict", "-f-"]
    for settings, violation in [
        ([], None),
        (["tls.enabled=false", "metrics.enabled=false", "aggregator.enabled=false"], None),
        (["aggregator.groups=SwitchName=leaf1 Nodes=n1", "agent.nodeSelector.gpu=h100"], None),
        (["vendor=amd", "amd.runtimeClassName=amd"], None),
        (["vendor=amd", "amd.deviceResource=example.com/dri"], None),
        (["vendor=amd", "amd.privileged=true"], "privileged"),
        (["featureFile.enabled=true"], "hostPath"),
        (["kernelLog.enabled=true"], "SYSLOG"),
        (["state.directory=/var/lib/gputopo-pods"], "hostPath"),
    ]:
        done = api.attempt(*apply, input=run(*TEMPLATE, *flags(*RESTRICTED, *settings)))
        assert done.returncode == 0, (settings, done.stderr)
        assert (violation in done.stderr) if violation else not done.stderr, (settings, done.stderr)

    # The longest name that Helm allows.
    release = ["r" * 53, CHART, "--namespace", "gpus"]
    api.run("helm", "install", *release)
    api.run("helm", "upgrade", *release, "--set=image.tag=next")
    listing = api.run("kubectl", "get", "daemonsets,deployments", "-n", "gpus", "-o", "json")
    specs = [item["spec"]["template"]["spec"] for item in json.loads(listing)["items"]]
    assert [spec["containers"][0]["image"] for spec in specs] == ["gputopo:next"] * 2


def test_exported_labels_join_a_nodes_own(api, binaries, simulate):
    nodes = simulate("gb200-nvl72=2,hgx-h100=1,mi300x=1")
    for name in addresses(nodes):
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}
        node["metadata"]["labels"] = {"site": "kept"}
        api.run("kubectl", "create", "-f-", input=json.dumps(node))

    exported = run(binaries / "topoctl", "export", "labels", "--nodes", f"@{nodes}")
    api.run("kubectl", "apply", "--server-side", "--validate=strict", "-f-", input=exported)

    def select(selector):
        names = api.run("kubectl", "get", "nodes", "-o", "name", "-l", f"site=kept,{selector}")
        return [name.removeprefix("node/") for name in names.split()]

    domains = run(binaries / "topoctl", "domains", "-o", "json", "--nodes", f"@{nodes}")
    [domain] = json.loads(domains)["domains"]
    assert select(f"gputopo.io/fabric-domain={domain['id']}") == ["gb200-nvl72-1", "gb200-nvl72-2"]
    assert select("gputopo.io/vendor=amd") == ["mi300x-1"]
    assert select("gputopo.io/count=8,gputopo.io/interconnect=nvswitch") == ["hgx-h100-1"]
