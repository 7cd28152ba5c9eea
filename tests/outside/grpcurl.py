"""Runs grpcurl, which learns the API from the server unless it is given a descriptor."""

import json
import subprocess
from dataclasses import dataclass

from rpc_cases import Json


class CallError(Exception):
    """grpcurl got fewer replies than were asked for. Holds what it printed."""


@dataclass(frozen=True)
class Grpcurl:
    address: str
    flags: tuple[str, ...] = ("-plaintext",)

    def command(self, *arguments: str, request: Json | None = None) -> list[str]:
        body = [] if request is None else ["-emit-defaults", "-d", json.dumps(request)]
        return ["grpcurl", "-max-time", "20", *self.flags, *body, self.address, *arguments]

    def list(self, *service: str) -> set[str]:
        done = subprocess.run(self.command("list", *service), capture_output=True, text=True)
        if done.returncode != 0:
            raise CallError(done.stderr)
        return set(done.stdout.split())

    def call(self, method: str, request: Json, count: int = 1) -> tuple[Json, ...]:
        """The first `count` replies. Our streams never end, so grpcurl is stopped after them."""
        command = self.command(method, request=request)
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
            replies, text = [], ""
            for line in process.stdout:
                text += line
                if line.rstrip() in ("}", "{}"):
                    replies.append(json.loads(text))
                    text = ""
                if len(replies) == count:
                    process.kill()
                    return tuple(replies)
            raise CallError(process.stderr.read())
