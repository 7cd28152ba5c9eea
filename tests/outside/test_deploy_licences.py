"""Every dependency may be shipped in an Apache-2.0 program."""

import json
import re

import pytest
from deploy_programs import run

ALLOWED = {
    "Apache-2.0",
    "Apache-2.0 WITH LLVM-exception",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "ISC",
    "MIT",
    "MIT-0",
    "Unicode-3.0",
    "Zlib",
}


def is_allowed(expression):
    """Evaluates an SPDX expression, in which AND binds tighter than OR."""
    # Old crates write a slash for OR.
    expression = expression.replace("/", " OR ")
    while group := re.search(r"\(([^()]*)\)", expression):
        verdict = "MIT" if is_allowed(group[1]) else "refused"
        expression = expression.replace(group[0], verdict)
    return any(
        all(licence.strip() in ALLOWED for licence in choice.split(" AND "))
        for choice in expression.split(" OR ")
    )


@pytest.mark.parametrize(
    ("expression", "verdict"),
    [
        ("GPL-3.0-only OR MIT", True),
        ("Unlicense/MIT", True),
        ("MIT OR ISC AND GPL-3.0-only", True),
        ("(MIT OR ISC) AND GPL-3.0-only", False),
        ("ISC AND (GPL-3.0-only OR (MIT AND Zlib))", True),
        ("ISC AND (GPL-3.0-only OR MPL-2.0)", False),
        ("MIT WITH an-exception", False),
        ("(MIT", False),
        ("", False),
    ],
)
def test_expressions(expression, verdict):
    assert is_allowed(expression) is verdict


def test_dependencies(repository):
    command = ["cargo", "metadata", "--locked", "--all-features", "--format-version=1"]
    packages = json.loads(run(*command, cwd=repository, timeout=600))["packages"]
    licences = {f"{each['name']} {each['version']}": each["license"] or "" for each in packages}
    assert any(name.startswith("tonic ") for name in licences)
    assert {name: text for name, text in licences.items() if not is_allowed(text)} == {}
