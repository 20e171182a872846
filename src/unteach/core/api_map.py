"""How the calls of one version of an API are written in the next."""

from collections import Counter
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from unteach.core.chat import ToolSpec
from unteach.core.record import Record

Status = Literal["certain", "review", "gone"]


class ArgumentSplit(Record):
    """One old argument becomes several: an object by its `fields`, or text at a `separator`, `into` these."""

    fields: dict[str, str] = Field(default_factory=dict)
    into: tuple[str, ...] = ()
    separator: str = Field(default=",", min_length=1)

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if bool(self.fields) == bool(self.into):
            raise ValueError("a split needs either `fields`, or `into` with an optional `separator`")
        return self

    @property
    def targets(self) -> tuple[str, ...]:
        return self.into or tuple(self.fields.values())


class ArgumentPacking(Record):
    """Several old arguments become one: the `fields` of an object, or the `{name}`s in a `template`."""

    fields: dict[str, str] = Field(default_factory=dict)
    template: str = ""

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if bool(self.fields) == bool(self.template):
            raise ValueError("a pack needs either `fields` or `template`")
        return self


class ToolMapping(Record):
    """What became of one tool in the new version. An argument that no field names keeps its name and its value."""

    old: str = Field(min_length=1)
    new: str | None = None
    status: Status = "review"
    accepted: bool = False
    reason: str = ""
    arguments: dict[str, str] = Field(default_factory=dict)
    """The renamed arguments: new names by old."""
    select: dict[str, Any] = Field(default_factory=dict)
    """What picks this tool out of those that were merged."""
    fill: dict[str, Any] = Field(default_factory=dict)
    """Values for new arguments that an old call does not give."""
    prefix: dict[str, str] = Field(default_factory=dict)
    split: dict[str, ArgumentSplit] = Field(default_factory=dict)
    pack: dict[str, ArgumentPacking] = Field(default_factory=dict)
    """By the new argument. `prefix` and `split` are by the old one."""
    removed: tuple[str, ...] = ()
    """A call that gives one of these is refused."""
    drop: tuple[str, ...] = ()
    """Arguments that are silently left out. Only a person adds to this list."""
    added: tuple[str, ...] = ()
    breaking: bool = True

    @model_validator(mode="before")
    @classmethod
    def _accepted_as_a_status(cls, values: Any) -> Any:
        if not isinstance(values, dict) or not isinstance(status := values.get("status"), str):
            return values
        status = status.strip().casefold()
        return values | ({"status": "review", "accepted": True} if status == "accepted" else {"status": status})

    @model_validator(mode="after")
    def _is_unambiguous(self) -> Self:
        if not self.new and (self.accepted or self.status == "certain") and self.status != "gone":
            raise ValueError("an entry that is certain or accepted needs `new`")
        if self.new and self.status == "gone" and not self.accepted:
            raise ValueError("an entry with status gone cannot have `new`; remove `new`, or set accepted to true")
        packed = [name for each in self.pack.values() for name in each.fields]
        sources = [*self.arguments, *self.split, *packed, *self.drop]
        targets = [*self.arguments.values(), *self.select, *self.pack]
        targets += [name for each in self.split.values() for name in each.targets]
        for names, fault in ((sources, "is mapped twice"), (targets, "is given two values")):
            if twice := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(f"the argument {twice[0]!r} {fault}")
        return self

    @property
    def is_applied(self) -> bool:
        return bool(self.new) and (self.accepted or self.status == "certain")


class ApiVersions(Record):
    """The tools' schemas in the old and the new version."""

    old: tuple[ToolSpec, ...] = ()
    new: tuple[ToolSpec, ...] = ()


class ApiMap(Record):
    """The result of `adapt`. `tools` has an entry for each old tool that changed."""

    format_version: Literal[1] = 1
    tools: tuple[ToolMapping, ...] = ()
    added: tuple[str, ...] = ()
    unchanged: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    proposed: dict[str, str] = Field(default_factory=dict)
    """A digest of each entry as `adapt` wrote it, by which a person's edits are known."""
    schemas: ApiVersions = ApiVersions()
    """The schemas of the tools that the entries name, as they were when the map was made."""

    @property
    def breaking(self) -> bool:
        return any(entry.breaking for entry in self.tools)

    @cached_property
    def by_old(self) -> dict[str, ToolMapping]:
        return {entry.old: entry for entry in self.tools}

    @cached_property
    def by_new(self) -> dict[str, list[ToolMapping]]:
        """The entries that are applied, by new tool."""
        applied = {name: [each for each in entries if each.is_applied] for name, entries in self.successors.items()}
        return {name: entries for name, entries in applied.items() if entries}

    @cached_property
    def successors(self) -> dict[str, list[ToolMapping]]:
        """All entries by new tool. Those under review count, so that a retired tool cannot return meanwhile."""
        found: dict[str, list[ToolMapping]] = {}
        for entry in self.tools:
            if entry.new:
                found.setdefault(entry.new, []).append(entry)
        return found

    @cached_property
    def old_specs(self) -> dict[str, ToolSpec]:
        return {tool.name: tool for tool in self.schemas.old}

    @cached_property
    def new_specs(self) -> dict[str, ToolSpec]:
        return {tool.name: tool for tool in self.schemas.new}

    def summary(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"schemas", "proposed"}) | {"breaking": self.breaking}
