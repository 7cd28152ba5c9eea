"""A real kube-apiserver and its etcd, in a private network."""

import secrets
import subprocess
from pathlib import Path

import yaml
from deploy_namespace import Namespace
from deploy_programs import Spawn, attempt, run
from waiting import until


class ApiServer:
    def __init__(self, spawn: Spawn, directory: Path) -> None:
        self.network = Namespace(spawn)
        key, tokens, token = directory / "accounts.key", directory / "tokens", secrets.token_hex()
        run("openssl", "genrsa", "-out", key, "2048")
        tokens.write_text(f"{token},admin,admin,system:masters\n")
        etcd = ["etcd", f"--data-dir={directory}/etcd", "--listen-peer-urls=http://127.0.0.1:2380"]
        etcd += [f"--{kind}-client-urls=http://127.0.0.1:2379" for kind in ("listen", "advertise")]
        server = [
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            # It refuses to advertise loopback. Nothing dials this address.
            "--advertise-address=192.0.2.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--allow-privileged",
            f"--cert-dir={directory}",
            f"--token-auth-file={tokens}",
            "--service-account-issuer=test",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
        ]
        log = directory / "servers.log"
        with log.open("w") as output:
            servers = [self.network.spawn(command, stderr=output) for command in (etcd, server)]

        cluster = {"server": "https://127.0.0.1:6443", "certificate-authority": "apiserver.crt"}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (directory / "kubeconfig").write_text(yaml.safe_dump(config))
        self._settings = [f"KUBECONFIG={directory}/kubeconfig", f"HOME={directory}", "NO_PROXY=*"]

        def is_ready() -> bool:
            assert all(each.poll() is None for each in servers), log.read_text()[-2000:]
            return self.attempt("kubectl", "get", "--raw=/readyz").returncode == 0

        until(is_ready, seconds=180)

    def attempt(self, *command: object, **options: object) -> subprocess.CompletedProcess[str]:
        return attempt(*self.network.enter, "env", *self._settings, *command, **options)

    def run(self, *command: object, **options: object) -> str:
        return self.network.run("env", *self._settings, *command, **options)
