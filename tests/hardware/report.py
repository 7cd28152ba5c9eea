"""A section's comparisons, and its verdict."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]


class NotRunError(Exception):
    """Something that a section needs is missing. Never counts as a pass."""


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=1) + "\n")


def flatten(value: object, path: str = "") -> dict[str, str]:
    """The known leaves of canonical protobuf JSON, as text, since it quotes 64-bit numbers."""
    if isinstance(value, dict):
        children = [(f"{path}.{key}".lstrip("."), child) for key, child in value.items()]
    elif isinstance(value, list):
        children = [(f"{path}[{position}]", child) for position, child in enumerate(value)]
    elif value is None or value == "" or str(value).endswith("_UNSPECIFIED"):
        return {}
    else:
        return {path: str(value)}
    return {key: leaf for name, child in children for key, leaf in flatten(child, name).items()}


@dataclass
class Section:
    name: str
    out: Path
    agreed: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def holds(self, claim: str, is_true: bool) -> None:
        (self.agreed if is_true else self.failed).append(claim)

    def equal(self, what: str, ours: object, theirs: object) -> None:
        self.holds(f"{what}: ours {ours}, theirs {theirs}", ours == theirs)

    def between(
        self, what: str, ours: float | str | None, theirs: Iterable[float | None], slack: float
    ) -> None:
        """For a moving reading, which the other tool took before and after we did."""
        known = [value for value in theirs if value is not None]
        if ours is None and not known:
            return
        is_close = bool(known) and ours is not None
        is_close = is_close and min(known) - slack <= float(ours) <= max(known) + slack
        self.holds(f"{what}: ours {ours}, theirs {known} within {slack}", is_close)

    def same_fields(self, what: str, ours: object, theirs: object) -> None:
        """A field that only one side has is a difference too, so none can escape comparison."""
        left, right = flatten(ours), flatten(theirs)
        for key in left | right:
            self.equal(f"{what} {key}", left.get(key), right.get(key))

    def save(self, name: str, value: object) -> None:
        write_json(self.out / f"{name}.json", value)

    def verdict(self) -> str:
        if self.failed:
            return "FAILED"
        return "NOT RUN" if self.not_run or not self.agreed else "passed"

    def as_json(self) -> Json:
        lists = ("failed", "not_run", "notes", "agreed")
        return {"verdict": self.verdict()} | {name: getattr(self, name) for name in lists}

    def summary(self) -> str:
        counts = f"{len(self.agreed)} agree, {len(self.failed)} differ"
        lines = [f"{self.name}: {self.verdict()} ({counts})"]
        lines += [f"  differs: {line}" for line in self.failed[:30]]
        lines += [f"  not run: {line}" for line in self.not_run]
        return "\n".join(lines + [f"  {line}" for line in self.notes])
