"""Certificates made by openssl, as a site with its own authority would make them."""

import subprocess
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

KEYS = {"ec": ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"], "rsa": ["rsa:2048"]}
CLIENT = "extendedKeyUsage=clientAuth"
AGENT = "extendedKeyUsage=serverAuth\nsubjectAltName=DNS:gputopo"
# `openssl ca` is the one way to set past dates that every release of openssl has.
CONFIGURATION = """
[ca]
default_ca = own
[own]
database = index.txt
new_certs_dir = .
rand_serial = yes
unique_subject = no
default_md = sha256
policy = names
[names]
commonName = supplied
"""


@dataclass(frozen=True)
class Authority:
    """A directory that holds ca.crt and ca.key."""

    directory: Path
    key_type: str = "ec"

    def files(self, name: str) -> dict[str, Path]:
        files = {"ca": "ca.crt", "cert": f"{name}.crt", "key": f"{name}.key"}
        return {role: self.directory / file for role, file in files.items()}

    def our_flags(self, name: str, prefix: str = "--tls") -> tuple[str, ...]:
        return tuple(f"{prefix}-{role}={path}" for role, path in self.files(name).items())

    def grpcurl_flags(self) -> tuple[str, ...]:
        ca, cert, key = self.files("client").values()
        return (f"-cacert={ca}", f"-cert={cert}", f"-key={key}", "-authority=gputopo")

    def run(self, *arguments: str) -> str:
        done = subprocess.run(
            ["openssl", *arguments], cwd=self.directory, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def request(self, name: str, subject: str, *arguments: str) -> None:
        key = ["-newkey", *KEYS[self.key_type], "-nodes", "-keyout", f"{name}.key"]
        self.run("req", *key, "-subj", subject, *arguments)

    def create(self, subject: str = "/CN=site authority") -> None:
        self.directory.mkdir()
        self.request("ca", subject, "-x509", "-days", "2", "-out", "ca.crt")

    def subject(self) -> str:
        line = self.run("x509", "-in", "ca.crt", "-noout", "-subject", "-nameopt", "compat")
        return line.strip().removeprefix("subject=")

    def issue(self, name: str, extensions: str, end: datetime | None = None) -> Path:
        """Writes NAME.crt and NAME.key, and gives their path without the suffix. With an `end`,
        the certificate is valid for the 30 days before it."""
        (self.directory / "ca.cnf").write_text(CONFIGURATION)
        (self.directory / "index.txt").touch()
        (self.directory / "extensions").write_text(f"keyUsage=digitalSignature\n{extensions}\n")
        self.request(name, f"/CN={name}", "-out", "request.csr")
        period = ["-days", "1"]
        if end:
            start = end - timedelta(days=30)
            period = ["-startdate", f"{start:%Y%m%d%H%M%SZ}", "-enddate", f"{end:%Y%m%d%H%M%SZ}"]
        self.run(
            *("ca", "-batch", "-notext", "-config", "ca.cnf", "-extfile", "extensions"),
            *("-cert", "ca.crt", "-keyfile", "ca.key", "-in", "request.csr", "-out", f"{name}.crt"),
            *period,
        )
        return self.directory / name
