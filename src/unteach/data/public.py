"""Reads public tool-use data sets in their own layouts. Unusable records are skipped, and counted by cause."""

import json
import random
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from unteach.core.chat import Conversation, Message, ToolCall, ToolSpec
from unteach.core.errors import BadInputError
from unteach.core.record import digest
from unteach.data.rows import Row, json_rows, read_text
from unteach.match.tools import calls_in

_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string", "int": "integer", "bool": "boolean"}
_JSON_TYPES = ("string", "integer", "number", "boolean", "array", "object")
_FINISH = "Finish"
_TOOLBENCH_NAME_CHARS = 64
_INSTRUCTION = re.compile(r"""Instruction['"]?\s*:\s*(.+?)[\s,]*(?:#+\s*(?:Output|Input)|['"]Output['"]\s*:)""", re.S)
_CODE = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
_DISTRACTORS, _APIBENCH_NAME_CHARS, _LONGEST_DESCRIPTION = 2, 56, 160


@dataclass(frozen=True)
class DatasetRecord:
    """One JSON record of a data set, with its place."""

    value: Any
    path: Path
    line: int

    @property
    def where(self) -> str:
        return f"{self.path}, line {self.line}"


class UnusableRecordError(Exception):
    """Why a record is skipped. The text follows a count: "3 have no answer", for example."""


@dataclass(frozen=True)
class SkippedRecord:
    """A record that was skipped, and why."""

    where: str
    cause: str


Results = Iterator[Conversation | SkippedRecord]
Reader = Callable[[Sequence[DatasetRecord]], Results]


def _attempt(where: str, make: Callable[[], Conversation]) -> Conversation | SkippedRecord:
    try:
        return make().model_copy(update={"source": where})
    except UnusableRecordError as error:
        return SkippedRecord(where, str(error))
    except (KeyError, IndexError, TypeError, AttributeError, ValueError):
        return SkippedRecord(where, "lack a field, or have one of another type")


def _each(records: Sequence[DatasetRecord], make: Callable[[DatasetRecord], Conversation]) -> Results:
    return (_attempt(record.where, partial(make, record)) for record in records)


def _conversation(query: str, calls: Sequence[ToolCall], tools: Sequence[ToolSpec], *rest: Message) -> Conversation:
    if not query.strip():
        raise UnusableRecordError("have no query")
    if not calls:
        raise UnusableRecordError("call no tool")
    if not {call.name for turn in rest for call in turn.calls}.union(c.name for c in calls) <= {t.name for t in tools}:
        raise UnusableRecordError("call a tool that is missing from their own list of tools")
    turns = Message(role="user", content=query.strip()), Message(role="assistant", calls=tuple(calls))
    return Conversation(messages=(*turns, *rest), tools=tuple({tool.name: tool for tool in tools}.values()))


def _arguments_in(text: Any) -> dict[str, Any]:
    try:
        value = json.loads(text) if isinstance(text, str) else text
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise UnusableRecordError("have arguments that are not a JSON object")
    return value


def _json_type(name: Any) -> str:
    kind = _TYPES.get(str(name).lower(), str(name).lower())
    return kind if kind in _JSON_TYPES else "string"


def _identifier(text: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", text))


def read_toolalpaca(records: Sequence[DatasetRecord]) -> Results:
    """ToolAlpaca (Tang et al., 2023): each API's recorded instances or, without those, its golden answers."""
    owners: dict[str, set[str]] = {}
    for api in (record.value for record in records if _is_an_api(record.value)):
        for function in api["Function_Projection"]:
            owners.setdefault(function, set()).add(str(api.get("Name")))
    for record in records:
        if not _is_an_api(api := record.value):
            yield SkippedRecord(record.where, "are not an API")
            continue
        # A function name that several APIs share is prefixed with the API's name.
        prefix = re.sub(r"[^A-Za-z0-9]", "", str(api.get("Name")))
        names = {name: f"{prefix}_{name}" if len(owners[name]) > 1 else name for name in api["Function_Projection"]}
        make, items = (
            (_from_instance, api["Instances"])
            if api.get("Instances")
            else (_from_golden_answer, api.get("Instructions"))
        )
        if not items:
            yield SkippedRecord(record.where, "are APIs with no instruction")
        for number in range(len(items or ())):
            yield _attempt(f"{record.where}, item {number + 1}", partial(make, api, names, number))


def _is_an_api(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("Function_Projection"), dict)


def _from_golden_answer(api: dict[str, Any], names: dict[str, str], number: int) -> Conversation:
    """Uses only the first call, since the later ones need results that are not given."""
    first = api["Golden_Answers"][number][0]
    call = _toolalpaca_call(first["Action"], first["Action_Input"], names)
    return _conversation(api["Instructions"][number], [call], [_toolalpaca_tool(api, *each) for each in names.items()])


def _from_instance(api: dict[str, Any], names: dict[str, str], number: int) -> Conversation:
    instance, turns = api["Instances"][number], list[Message]()
    if "input" not in instance:
        raise UnusableRecordError("are runs that failed")
    for (name, given, *_), result in instance["intermediate_steps"]:
        turns.append(Message(role="assistant", calls=(_toolalpaca_call(name, given, names),)))
        turns.append(Message(role="tool", content=result))
    closing = [Message(role="assistant", content=instance["output"])] if instance.get("output") else []
    tools = [_toolalpaca_tool(api, *each) for each in names.items()]
    return _conversation(instance["input"], turns[0].calls if turns else (), tools, *turns[1:], *closing)


def _toolalpaca_call(name: str, given: str, names: dict[str, str]) -> ToolCall:
    return ToolCall(name=names.get(name, name), arguments=_arguments_in(given))


def _toolalpaca_tool(api: dict[str, Any], function: str, name: str) -> ToolSpec:
    description, _, rest = api["Function_Description"][function].partition("\nParameters: ")
    listed: dict[str, str] = {}
    with suppress(UnusableRecordError):
        listed = {key: str(about) for key, about in _arguments_in(rest.partition("\nOutput:")[0]).items()}
    parts = {key: about.removeprefix("Required. ").partition(".") for key, about in listed.items()}
    properties = {
        key: {"type": _json_type(kind), "description": said.strip()} for key, (kind, _, said) in parts.items()
    }
    required = [key for key, about in listed.items() if about.startswith("Required.")]
    parameters = {"type": "object", "properties": properties, "required": required}
    return ToolSpec(name=name, description=description, parameters=parameters, category=str(api.get("Category") or ""))


def _toolbench_solution(record: DatasetRecord) -> Conversation:
    """ToolBench (Qin et al., 2023): the last path that a solution trains on. `Finish` becomes the answer."""
    solved, turns = record.value["answer_generation"], list[Message]()
    if not solved.get("valid_data"):
        raise UnusableRecordError("are searches that found no solution")
    for row in solved["train_messages"][-1]:
        if row["role"] == "function" and turns and turns[-1].calls:
            turns.append(Message(role="tool", content=row["content"]))
        elif (call := row.get("function_call")) and call["name"] != _FINISH:
            made = ToolCall(name=call["name"], arguments=_arguments_in(call["arguments"]))
            turns.append(Message(role="assistant", calls=(made,)))
        elif call and (answer := re.search(r'"final_answer":\s*(".*")', call["arguments"], re.S)):
            turns.append(Message(role="assistant", content=_arguments_in(f'{{"text": {answer[1]}}}')["text"]))
    functions = (each for each in solved["function"] if each["name"] != _FINISH)
    tools = [ToolSpec(name=f["name"], description=f["description"], parameters=f["parameters"]) for f in functions]
    return _conversation(solved["query"], turns[0].calls if turns else (), tools, *turns[1:])


def _toolbench_query(record: DatasetRecord) -> Conversation:
    """A ToolBench query names its APIs but no arguments, so the calls take the documented examples."""
    apis = {(api["tool_name"], api["api_name"]): api for api in record.value["api_list"]}
    if not (relevant := record.value.get("relevant APIs")):
        raise UnusableRecordError("name no relevant API")
    if any(tuple(each) not in apis for each in relevant):
        raise UnusableRecordError("call a tool that is missing from their own list of tools")
    calls = []
    for api in (apis[tool, name] for tool, name in relevant):
        examples = {each["name"]: each.get("default", "") for each in api["required_parameters"]}
        calls.append(ToolCall(name=_toolbench_name(api), arguments=examples))
    return _conversation(record.value["query"], calls, [*map(_toolbench_tool, apis.values())])


def _toolbench_name(api: dict[str, Any]) -> str:
    return _identifier(f"{api['api_name']} for {api['tool_name']}").lower()[-_TOOLBENCH_NAME_CHARS:]


def _toolbench_tool(api: dict[str, Any]) -> ToolSpec:
    required, listed = api["required_parameters"], [*api["required_parameters"], *api["optional_parameters"]]
    fields = {each["name"]: {"type": _json_type(each["type"]), "description": each["description"]} for each in listed}
    parameters = {"type": "object", "properties": fields, "required": [each["name"] for each in required]}
    about = api["api_description"].strip()
    return ToolSpec(name=_toolbench_name(api), description=about, parameters=parameters, category=api["category_name"])


def _read_apibench(records: Sequence[DatasetRecord]) -> Results:
    """APIBench (Patil et al., 2023). Each API is a tool that takes its line of code, offered among a few others."""
    names: dict[tuple[str, ...], str] = {}
    found = list(_each(records, lambda record: _apibench_query(record.value, names)))
    tools = {tool.name: tool for each in found if isinstance(each, Conversation) for tool in each.tools or ()}
    return (_with_distractors(each, tools) if isinstance(each, Conversation) else each for each in found)


def _apibench_query(row: dict[str, Any], names: dict[tuple[str, ...], str]) -> Conversation:
    if not (asked := _INSTRUCTION.search(row["code"])):
        raise UnusableRecordError("have no instruction")
    if not (call := next(calls_in(row["api_call"]), None)):
        raise UnusableRecordError("have an api_call that is not a Python call")
    if (key := (call[0], *call[1])) not in names:
        source = " ".join(call[1][-1:]).removeprefix("https://") or call[0]
        name = _identifier(source)[-_APIBENCH_NAME_CHARS:].lstrip("_")
        names[key] = f"{name}_{digest(key)[:4]}" if not name or name in names.values() else name
    api, code = row["api_data"], {"code": row["api_call"].strip()}
    about = re.split(r"(?<=\.)\s", f"{api['functionality']}: {api['description'] or ''}")[0][:_LONGEST_DESCRIPTION]
    tool = ToolSpec(name=names[key], description=about, parameters=_CODE, category=api["domain"])
    return _conversation(asked[1].strip("'\""), [ToolCall(name=tool.name, arguments=code, is_code=True)], [tool])


def _with_distractors(conversation: Conversation, tools: dict[str, ToolSpec]) -> Conversation:
    """Adds tools of other domains, since many APIs of one domain fit the same query."""
    (own,), rng = (tools[name] for name in conversation.called), random.Random(conversation.query_id)
    others = [tool for tool in tools.values() if tool.category != own.category]
    offered = [own, *rng.sample(others, min(_DISTRACTORS, len(others)))]
    return conversation.with_tools(rng.sample(offered, len(offered)))


def _read_bfcl(records: Sequence[DatasetRecord]) -> Results:
    """The Berkeley Function Calling Leaderboard's single turns. The answers are in `possible_answer/` beside them."""
    answers = {path: _bfcl_answers(path) for path in {each.path for each in records}}
    return _each(records, lambda record: _bfcl_query(record.value, answers[record.path]))


def bfcl_tool(function: dict[str, Any]) -> ToolSpec:
    return ToolSpec(
        name=function["name"], description=function["description"], parameters=_with_json_types(function["parameters"])
    )


def _bfcl_answers(questions: Path) -> dict[Any, Any]:
    path = questions.parent / "possible_answer" / questions.name
    rows = (value for _, value in json_rows(read_text(path), path)) if path.exists() else ()
    return {str(row.get("id")): row.get("ground_truth") for row in rows if isinstance(row, dict)}


def _bfcl_query(row: dict[str, Any], answers: dict[Any, Any]) -> Conversation:
    if not (truth := answers.get(str(row["id"]))):
        raise UnusableRecordError("have no answer in possible_answer/")
    if len(row["question"]) != 1:
        raise UnusableRecordError("have several turns")
    *earlier, last = row["question"][0]
    calls = [
        ToolCall(name=name, arguments=_first_accepted(right), accepted=right)
        for each in truth
        for name, right in each.items()
    ]
    made = _conversation(last["content"], calls, [*map(bfcl_tool, row["function"])])
    context = [Message(role=each["role"], content=each["content"], learn=False) for each in earlier]
    return made.with_messages((*context, *made.messages))


def _first_accepted(right: Any) -> Any:
    """The first accepted value of each argument. An optional argument is left out."""
    if isinstance(right, dict):
        choices = {key: each if isinstance(each, list) else [each] for key, each in right.items()}
        if not all(choices.values()):
            raise UnusableRecordError("accept no value for an argument")
        return {key: _first_accepted(each[0]) for key, each in choices.items() if "" not in each}
    return [*map(_first_accepted, right)] if isinstance(right, list) else right


def _with_json_types(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        key: _json_type(each) if key == "type" and isinstance(each, str) else _with_json_types(each)
        for key, each in value.items()
    }


_ROWS_TO_DETECT = 5
_READERS: dict[tuple[str, ...], Reader] = {
    ("Function_Description", "Function_Projection"): read_toolalpaca,
    ("answer_generation",): partial(_each, make=_toolbench_solution),
    ("api_list", "query"): partial(_each, make=_toolbench_query),
    ("code", "api_call", "api_data"): _read_apibench,
    ("id", "question", "function"): _read_bfcl,
}


def is_public(text: str, path: Path) -> bool:
    return _reader_of(json_rows(text, path)) is not None


def read_public(path: Path, warn: Callable[[str], None]) -> list[Conversation]:
    """Reads one file, or every file in a folder that has a known layout. `warn` is told what was skipped."""
    files = sorted(each for each in path.rglob("*") if each.suffix in (".json", ".jsonl")) if path.is_dir() else [path]
    records: dict[Reader, list[DatasetRecord]] = {}
    found: list[Conversation | SkippedRecord] = []
    for file in files:
        rows = list(json_rows(read_text(file), file))
        if reader := _reader_of(rows):
            records.setdefault(reader, []).extend(DatasetRecord(value, file, line) for line, value in rows)
    if not records:
        raise BadInputError(
            f"{path} is a folder, and holds no file of ToolAlpaca, ToolBench, APIBench or BFCL. "
            "Give a folder of one of those datasets, or a file of examples."
        )
    for reader, some in records.items():
        found += reader(some)
    usable, unusable = (
        [e for e in found if isinstance(e, Conversation)],
        [e for e in found if isinstance(e, SkippedRecord)],
    )
    if unusable:
        first = {each.cause: each.where for each in reversed(unusable)}
        causes = "; ".join(
            f"{n:,} {cause} (first: {first[cause]})" for cause, n in Counter(e.cause for e in unusable).items()
        )
        summary = f"{len(unusable):,} of {len(found):,} dataset records cannot be used: {causes}."
        if not usable:
            raise BadInputError(summary)
        warn(summary)
    if others := len(files) - len({record.path for some in records.values() for record in some}):
        warn(f"{others:,} JSON files in {path} hold no queries in a known layout, and were skipped.")
    return usable


def _reader_of(rows: Iterable[Row]) -> Reader | None:
    """Looks at several rows, since the first may be unusable. Rows with `messages` are in Unteach's own layout."""
    for _, value in islice(rows, _ROWS_TO_DETECT):
        present = value.keys() if isinstance(value, dict) else set()
        if "messages" in present:
            return None
        if reader := next((read for keys, read in _READERS.items() if present >= {*keys}), None):
            return reader
    return None
