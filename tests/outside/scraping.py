"""Reading a page over HTTP."""

import urllib.request

# Loopback needs no proxy, whatever the environment says.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url: str) -> str:
    with OPENER.open(url, timeout=10) as reply:
        return reply.read().decode()
