"""What the Helm chart grants, and which values it refuses."""

import json

import pytest
import yaml
from deploy_chart import CHART, TEMPLATE, flags, pods, render
from deploy_programs import attempt, run


def test_lints_and_names_the_built_version(binaries):
    run("helm", "lint", "--strict", CHART)
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    assert run(binaries / "topod", "--version").split() == ["topod", version]


@pytest.mark.parametrize(
    ("settings", "runtime", "extra_limits", "privileged"),
    [
        ([], "nvidia", set(), False),
        (["vendor=amd", "amd.runtimeClassName=amd"], "amd", set(), False),
        (["vendor=amd", "amd.deviceResource=example.com/dri"], None, {"example.com/dri"}, False),
        (["vendor=amd", "amd.privileged=true"], None, set(), True),
        (["amd.privileged=true"], "nvidia", set(), False),
    ],
)
def test_agent_gets_only_the_chosen_grant(settings, runtime, extra_limits, privileged):
    agent, aggregator = pods(render(*settings))
    [container] = agent["containers"]
    assert agent.get("runtimeClassName") == runtime
    assert set(container["resources"]["limits"]) == {"cpu", "memory"} | extra_limits
    assert container["securityContext"]["privileged"] is privileged
    assert aggregator["containers"][0]["securityContext"]["privileged"] is False
    assert aggregator["securityContext"]["runAsNonRoot"]
    assert not any("hostPath" in volume for volume in aggregator["volumes"])
    # Root is needed only to hold the one capability, and never goes with a privileged container.
    assert agent["securityContext"]["runAsNonRoot"] is privileged
    assert container["securityContext"]["capabilities"].get("add") == (
        None if privileged else ["SYSLOG"]
    )
    assert [volume["name"] for volume in agent["volumes"] if "hostPath" in volume] == ["state"]
    assert ("initContainers" in agent) is privileged


def test_the_agent_can_do_without_the_host():
    agent, _ = pods(render("kernelLog.enabled=false", "state.directory="))
    assert agent["securityContext"]["runAsNonRoot"]
    assert agent["containers"][0]["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert not any("hostPath" in volume for volume in agent["volumes"])


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        (["vendor=intel"], "nvidia or amd"),
        (["vendor=amd"], "exactly one"),
        (["vendor=amd", "amd.privileged=true", "amd.runtimeClassName=amd"], "exactly one"),
        (["vendor=amd", "amd.deviceResource=amd.com/gpu"], "away from jobs"),
        (["vendor=amd", "amd.privileged=true", "featureFile.enabled=true"], "root on the node"),
        (["metrics.enabled=false", "metrics.serviceMonitor.enabled=true"], "metrics.enabled"),
        (["tls.enabled=false", "tls.certManager.enabled=true"], "tls.enabled"),
    ],
)
def test_refuses(settings, complaint):
    done = attempt(*TEMPLATE, *flags(*settings))
    assert done.returncode != 0
    assert complaint in done.stderr


def test_an_empty_list_of_peers_admits_nobody():
    objects = render("networkPolicy.aggregatorClients=null", "networkPolicy.metricsClients=null")
    assert "ingress" not in objects["NetworkPolicy/gputopo-aggregator"]["spec"]
    [rule] = objects["NetworkPolicy/gputopo-agent"]["spec"]["ingress"]
    [peer] = rule["from"]
    labels = objects["Deployment/gputopo-aggregator"]["spec"]["template"]["metadata"]["labels"]
    assert peer["podSelector"]["matchLabels"].items() <= labels.items()


def test_cert_manager_fills_every_secret_and_keeps_client_keys_off_nodes():
    objects = render("tls.certManager.enabled=true", "metrics.serviceMonitor.enabled=true")
    specs = [each["spec"] for each in objects.values() if each["kind"] == "Certificate"]
    usages = {spec["secretName"]: spec.get("usages", []) for spec in specs}

    def may_read_agents(pod):
        secrets = [each["secret"]["secretName"] for each in pod["volumes"] if "secret" in each]
        return ["client auth" in usages[secret] for secret in secrets]

    assert [may_read_agents(pod) for pod in pods(objects)] == [[False], [True, False]]
    [endpoint] = objects["ServiceMonitor/gputopo-agent"]["spec"]["endpoints"]
    assert "client auth" in usages[endpoint["tlsConfig"]["keySecret"]["name"]]
    assert "--insecure" not in json.dumps(objects)
