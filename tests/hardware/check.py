"""Compare topod with NVIDIA's own tools, on a machine with an idle NVIDIA GPU.

Needs nvidia-ml-py, and release builds for the speed section. Exits with 0 only when every
section asked for ran and passed.
"""

import argparse
import importlib
import os
import sys
import traceback
from pathlib import Path

from agent import Agent, running_agent
from report import NotRunError, Section, write_json

# In the order run: the probe comes last, because its context changes the GPU's readings.
SECTIONS = ["speed", "nvml", "smi", "cuda", "questions", "gpc"]


def section_names(text: str) -> list[str]:
    asked = text.split(",")
    if unknown := set(asked) - set(SECTIONS):
        raise argparse.ArgumentTypeError(f"no such section: {', '.join(sorted(unknown))}")
    return [name for name in SECTIONS if name in asked]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    target = Path(__file__).resolve().parents[2] / "target"
    parser.add_argument(
        "--bin", type=Path, default=target / "release", help="the directory of topod and topoctl"
    )
    parser.add_argument(
        "--out", type=Path, default=target / "hardware", help="where to save the raw answers"
    )
    parser.add_argument(
        "--sections", type=section_names, default=SECTIONS, help=f"some of {','.join(SECTIONS)}"
    )
    return parser.parse_args()


def run(section: Section, agent: Agent) -> None:
    try:
        importlib.import_module(f"section_{section.name}").run(section, agent)
    except (NotRunError, ModuleNotFoundError) as reason:
        section.not_run.append(str(reason))
    except Exception:
        # Time on a GPU is scarce, so one section's crash must not cost the others.
        section.not_run.append(traceback.format_exc())


def main() -> int:
    arguments = parse_arguments()
    arguments.out.mkdir(parents=True, exist_ok=True)
    # The agent describes every GPU, in CUDA's default order.
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        os.environ.pop(name, None)

    sections = [Section(name, arguments.out) for name in arguments.sections]
    try:
        with running_agent(arguments.bin, arguments.out) as agent:
            for section in sections:
                run(section, agent)
                print(section.summary(), flush=True)
    except NotRunError as reason:
        for section in sections:
            section.not_run.append(str(reason))
            print(section.summary())
    write_json(arguments.out / "report.json", {each.name: each.as_json() for each in sections})
    return 0 if all(section.verdict() == "passed" for section in sections) else 1


if __name__ == "__main__":
    sys.exit(main())
