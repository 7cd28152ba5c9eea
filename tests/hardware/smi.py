"""Runs nvidia-smi, and reads its four output formats."""

import csv
import re
import shutil
import subprocess
from xml.etree import ElementTree

from report import NotRunError


def run(*arguments: str) -> str:
    if not shutil.which("nvidia-smi"):
        raise NotRunError("no nvidia-smi on PATH")
    done = subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True, timeout=300)
    if done.returncode != 0:
        output = (done.stdout + done.stderr).strip()
        raise NotRunError(f"nvidia-smi {' '.join(arguments)} gave {done.returncode}: {output}")
    return done.stdout


def known(text: str | None) -> str | None:
    """None for each way that nvidia-smi spells "no answer"."""
    text = (text or "").strip()
    return None if text in ("", "N/A", "Not Supported") or text.startswith("[") else text


def number(text: str | None) -> float | None:
    """The figure of a text such as `81559 MiB` or `16x`."""
    match = re.match(r"-?\d+(\.\d+)?", known(text) or "")
    return float(match[0]) if match else None


def query(fields: list[str]) -> dict[str, dict[str, str | None]]:
    """`--query-gpu`, by UUID."""
    text = run(f"--query-gpu=uuid,{','.join(fields)}", "--format=csv,noheader,nounits")
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return {uuid: dict(zip(fields, map(known, row), strict=True)) for uuid, *row in rows}


def parse_xml(text: str) -> dict[str, ElementTree.Element]:
    """`-q -x`, by UUID."""
    return {gpu.findtext("uuid", ""): gpu for gpu in ElementTree.fromstring(text).findall("gpu")}


def parse_matrix(text: str) -> dict[str, dict[str, str]]:
    """`topo -m`, as the cells of each GPU's row by column. NICs go by their device names."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", text)
    nics = dict(re.findall(r"^\s*(NIC\d+): (\S+)", text, re.MULTILINE))
    header, *lines = text.strip("\n").splitlines()
    columns = re.findall(r"CPU Affinity|NUMA Affinity|GPU NUMA ID|\S+", header)
    columns = [nics.get(column, column) for column in columns]
    # A blank cell is an unknown affinity up to the CPUs' column, and padding after it.
    padded_from = columns.index("CPU Affinity") + 1
    rows = {}
    for name, *cells in (line.split("\t") for line in lines if re.match(r"GPU\d+\t", line)):
        cells = [*cells[:padded_from], *filter(None, cells[padded_from:])]
        rows[name] = dict(zip(columns, map(str.strip, cells), strict=False))
    return rows


def parse_links(text: str) -> dict[str, dict[int, float]]:
    """`nvlink -s`, as the GB/s of each active link, by UUID."""
    parts = re.split(r"^GPU \d+: .*\(UUID: (\S+)\)", text, flags=re.MULTILINE)
    return {
        uuid: {int(link): float(rate) for link, rate in re.findall(r"(\d+): ([\d.]+) GB/s", body)}
        for uuid, body in zip(parts[1::2], parts[2::2], strict=True)
    }
