"""A job's inputs and settings, frozen and cut into chunks that don't depend on workers or tasks.

A kind of job is a subclass of `Plan`, with a `Worker` that gives each chunk's samples.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

from vlmprep.core.conversation import Conversation
from vlmprep.core.errors import UsageError
from vlmprep.core.sample import Reject, Removed
from vlmprep.dataset.format.checksums import with_checksum, without_checksum
from vlmprep.dataset.format.folder import FORMAT_VERSION, OutputFolder
from vlmprep.dataset.format.writer import ShardRecord
from vlmprep.models.counts.facts import SampleFacts, TextCounts
from vlmprep.models.target import Target, TargetSpec
from vlmprep.options.budget import Budget
from vlmprep.options.groups import PlannedSettings, RunOptions

CONVERSION = 4
"""Raise when the same input and settings would give other samples or counts."""


class Assignment(NamedTuple):
    chunk: int
    orders: Any = None
    """What the plan has to tell its worker besides the chunk's number."""


class Encoded(NamedTuple):
    """A sample that is ready for its shard."""

    members: list[bytes]
    facts: SampleFacts
    text: TextCounts | Conversation
    """Its text's counts, or the text that is still to be counted."""
    repairs: list[str]
    draw: int | None = None
    """The hash by which it may be drawn for val. None if its split is settled."""
    links: Sequence[int] = ()
    """Hashes of its pictures and clips. Samples that have one in common are drawn together."""


@dataclass
class Receipt:
    chunk: int
    plan: str
    rows: int = 0
    shards: list[ShardRecord] = field(default_factory=list)
    rejects: dict[str, int] = field(default_factory=dict)
    repairs: dict[str, int] = field(default_factory=dict)
    repaired: int = 0
    filtered: int = 0
    removals: dict[str, int] = field(default_factory=dict)
    """The lines of its removed.jsonl, by reason."""
    added: int = 0
    """Samples and rejects beyond the first of their row."""
    media: dict[str, str] = field(default_factory=dict)
    """The mark of each archive that it read."""
    notes: dict[str, Any] = field(default_factory=dict)
    """What its worker has to tell the plan."""
    splits: dict[str, str] = field(default_factory=dict)
    """The input's names for splits, and what each was taken for."""
    files: dict[str, str | None] = field(default_factory=dict)
    """The digest of each of the chunk's own files, by suffix."""


class Worker(Protocol):
    """What a process keeps from one chunk to the next."""

    def results(self, assignment: Assignment, receipt: Receipt) -> Iterator[Encoded | Reject | Removed]: ...

    def close(self) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Plan(ABC):
    kind: ClassVar[str]
    lists_removed: ClassVar[bool] = False
    """Whether it publishes removed.jsonl."""
    keeps_order: ClassVar[bool] = False
    """Whether split.yaml lists its shards in the order of their chunks."""

    settings: PlannedSettings
    spool: str = ""
    """The subfolder of the spool that holds what planning has written for the workers."""
    processor: dict[str, str] | None = None
    """Fingerprints of the processor's `original` files and of their `copy`. None if counts are estimates."""
    codecs: dict[str, str] = field(default_factory=dict)
    run: dict[str, Any] = field(default_factory=dict)
    identity: str = ""
    """Ties receipts to their plan. It is stored, since a later release's new settings would change it."""
    conversion: int = 1
    """The CONVERSION that it was begun under."""
    clears: bool = False
    """True until the files of the job that it replaces are gone."""

    @classmethod
    @abstractmethod
    def make(cls, out: OutputFolder, settings: Any, run: RunOptions, target: Target) -> Self:
        """Look at the input, and cut it into chunks."""

    @classmethod
    @abstractmethod
    def from_json(cls, value: dict[str, Any]) -> Self: ...

    @abstractmethod
    def chunk_sizes(self) -> dict[int, int | None]:
        """The chunks that tasks share, each with its number of rows where that is known."""

    @property
    @abstractmethod
    def rows(self) -> int | None: ...

    @abstractmethod
    def sources(self) -> dict[str, Any]:
        """What the manifest says of the input."""

    @abstractmethod
    def changed_inputs(self) -> list[str]: ...

    @abstractmethod
    def worker(self, out: OutputFolder, run: RunOptions) -> Worker: ...

    def closing_chunks(self) -> list[int]:
        """The chunks that are no task's, since they depend on what all the others found."""
        return []

    def closing_work(self, finished: dict[int, Receipt]) -> list[Assignment]:
        """What is left to do just before publishing."""
        return []

    def mend(self, out: OutputFolder) -> None:  # noqa: B027
        """Make again what planning wrote, if it has been lost or damaged."""

    def publish_extras(self, out: OutputFolder) -> None:  # noqa: B027
        """Write the files that only this kind of job has."""

    def with_restored_media(self) -> Self:
        return self

    @property
    def budget(self) -> Budget:
        return Budget.among(vars(self.settings))

    @property
    def converts_as_now(self) -> bool:
        return self.conversion == CONVERSION

    @property
    def validation_fraction(self) -> float:
        """The share of the samples with a `draw` that are held out."""
        return 0

    def share(self, task: int = 0, tasks: int = 1) -> list[int]:
        return list(self.chunk_sizes())[task::tasks]

    def target(self, out: OutputFolder) -> TargetSpec:
        settings, folder = self.settings, out.processor if self.processor else None
        return TargetSpec(
            str(settings.model), folder, settings.encoder, settings.transformers_version, settings.recipe
        )

    def settings_json(self) -> dict[str, Any]:
        return asdict(self.settings)

    def to_json(self) -> dict[str, Any]:
        value = {name: value for name, value in asdict(self).items() if name != "settings"}
        return {"format": FORMAT_VERSION, "kind": self.kind, "request": self.settings_json(), **value}


AnyPlan = TypeVar("AnyPlan", bound=Plan)


def save_plan(out: OutputFolder, plan: Plan) -> None:
    out.write_json(out.plan, with_checksum(plan.to_json()))


def _damaged(out: OutputFolder, cause: object) -> UsageError:
    return UsageError(f"{out.plan} is damaged ({cause}). Restore it, or run the converter with --overwrite.")


def read_plan(out: OutputFolder) -> dict[str, Any]:
    if not out.plan.is_file():
        raise UsageError(f"{out.root} holds no vlmprep job. Give the --output-dir of a converter.")
    try:
        value = json.loads(out.plan.read_bytes())
        if value["format"] != FORMAT_VERSION:
            raise UsageError(f"{out.root} was planned by a newer vlmprep. Upgrade, or use --overwrite.")
        return without_checksum(value)
    except (ValueError, LookupError, TypeError) as error:
        raise _damaged(out, error) from error


def load_plan(out: OutputFolder, *kinds: type[AnyPlan]) -> AnyPlan:
    value = read_plan(out)
    del value["format"]
    name = value.pop("kind", "convert")
    for kind in (kind for kind in kinds if kind.kind == name):
        try:
            return kind.from_json(value)
        except (LookupError, TypeError) as error:
            raise _damaged(out, repr(error)) from error
    raise UsageError(f"{out.root} holds another kind of job. Use another --output-dir, or add --overwrite.")
