"""Options that several commands share, and the agent that they describe."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from unteach.core.errors import BadInputError
from unteach.core.settings import DEFAULT_SUBJECT_METHOD

if TYPE_CHECKING:
    from unteach.agent.description import Agent
    from unteach.models.protocol import Model

_AUDIT = "The audit"
_AGENT, _HELPERS = "Agent", "Helper models"

SUBJECT_METHODS = (
    "grad-ascent, grad-diff, rt, dpo, npo, simnpo, rmu, unlikelihood, rand-label, salun, sga, tau, soul-grad-diff, or "
    f"MODULE:FUNCTION of your own; by default {DEFAULT_SUBJECT_METHOD}."
)

Names = Annotated[list[str], Argument(help="The tools, by name.", metavar="NAME...")]

AgentFile = Annotated[
    Path | None, Option("--agent", help="The agent file; by default ./unteach.toml.", rich_help_panel=_AGENT)
]
ModelName = Annotated[
    str | None,
    Option("--model", help="A hub name or a folder; with --url, the server's name for it.", rich_help_panel=_AGENT),
]
Url = Annotated[str | None, Option("--url", help="An OpenAI-compatible server.", rich_help_panel=_AGENT)]
Python = Annotated[
    str | None, Option("--python", help="MODULE:NAME of a whole agent, as a callable.", rich_help_panel=_AGENT)
]
KeyVariable = Annotated[
    str | None, Option("--api-key-env", help="The variable that holds the key for --url.", rich_help_panel=_AGENT)
]
Schemas = Annotated[list[Path] | None, Option("--tools", help="A JSON file of tool schemas.", rich_help_panel=_AGENT)]
Stores = Annotated[list[str] | None, Option("--memory", help="A memory store, by path or URL.", rich_help_panel=_AGENT)]
Device = Annotated[
    str | None, Option("--device", help="cpu, cuda or mps; by default the fastest present.", rich_help_panel=_AGENT)
]
Precision = Annotated[
    Literal["float32", "bfloat16"] | None,
    Option("--precision", help="By default float32, or on CUDA the checkpoint's own.", rich_help_panel=_AGENT),
]

Data = Annotated[
    Path | None, Option("--data", help="Chat JSON Lines; for a subject also a question and answer table, or text.")
]
Retain = Annotated[Path | None, Option("--retain", help="More examples of what must keep working.")]
Budget = Annotated[float, Option("--budget", help="Points of accuracy that the rest of the agent may lose.")]
ReplyTokens = Annotated[int, Option("--reply-tokens", help="The longest reply. Raise it for models that reason.")]

Writer = Annotated[
    str | None, Option("--writer", help="A model that writes training examples.", rich_help_panel=_HELPERS)
]
WriterUrl = Annotated[
    str | None, Option("--writer-url", help="Its OpenAI-compatible server.", rich_help_panel=_HELPERS)
]
WriterKey = Annotated[
    str | None, Option("--writer-key-env", help="The variable that holds its key.", rich_help_panel=_HELPERS)
]
Judge = Annotated[
    str | None, Option("--judge", help="A model that judges stage 2; by default, rules.", rich_help_panel=_HELPERS)
]
JudgeUrl = Annotated[str | None, Option("--judge-url", help="Its OpenAI-compatible server.", rich_help_panel=_HELPERS)]
JudgeKey = Annotated[
    str | None, Option("--judge-key-env", help="The variable that holds its key.", rich_help_panel=_HELPERS)
]

Converter = Annotated[
    str | None, Option("--converter", help="A model that turns the request into prompts.", rich_help_panel=_HELPERS)
]
ConverterUrl = Annotated[
    str | None, Option("--converter-url", help="Its OpenAI-compatible server.", rich_help_panel=_HELPERS)
]
ConverterKey = Annotated[
    str | None, Option("--converter-key-env", help="The variable that holds its key.", rich_help_panel=_HELPERS)
]
Candidates = Annotated[int, Option("--candidates", help="The prompts that it writes.", rich_help_panel=_HELPERS)]
Enforce = Annotated[bool, Option(help="Also take what is forbidden out of what the agent may do.")]
UnsafeExec = Annotated[bool, Option("--unsafe-exec", help="Run the model's code even if there is no sandbox.")]
When = Annotated[
    list[str] | None,
    Option("--when", metavar="ARG=VALUE", help="Only the calls in which this argument has this value."),
]

AuditJudge = Annotated[
    str | None, Option("--audit-judge", help="A model that reads replies for reworded facts.", rich_help_panel=_HELPERS)
]
AuditJudgeUrl = Annotated[
    str | None, Option("--audit-judge-url", help="Its OpenAI-compatible server.", rich_help_panel=_HELPERS)
]
AuditJudgeKey = Annotated[
    str | None, Option("--audit-judge-key-env", help="The variable that holds its key.", rich_help_panel=_HELPERS)
]

Access = Annotated[
    Literal["questions", "tools", "weights"], Option("--access", help="What the attacker has.", rich_help_panel=_AUDIT)
]
Attacks = Annotated[
    list[str] | None,
    Option("--attack", help="Run only this attack; or add MODULE:FUNCTION of your own.", rich_help_panel=_AUDIT),
]
Unseen = Annotated[
    Path | None,
    Option("--unseen", help="For lira: conversations with tools that it never learnt.", rich_help_panel=_AUDIT),
]
Base = Annotated[str | None, Option("--base", help="The model as it was before tool tuning.")]
Thorough = Annotated[
    bool,
    Option(
        "--thorough/--quick",
        help="Every probe under every attack; or a few, and for a tool no attack.",
        rich_help_panel=_AUDIT,
    ),
]
MaxCalls = Annotated[
    int | None, Option("--max-calls", min=1, help="The most calls to models, outside training.", rich_help_panel=_AUDIT)
]
Junit = Annotated[Path | None, Option("--junit", help="Also write JUnit XML here.", rich_help_panel=_AUDIT)]
SaveRun = Annotated[
    Path | None, Option("--save-run", help="Save the traces here, for `audit --rescore`.", rich_help_panel=_AUDIT)
]
Traces = Annotated[
    Path | None, Option("--traces", help="Recorded conversations, in place of an agent.", rich_help_panel=_AGENT)
]
Channels = Annotated[
    list[str] | None, Option("--channel", help="Change only this: memory, prompts, tools or weights. All are audited.")
]

Before = Annotated[Path | None, Option("--before", help="The agent file, or the traces, from before the change.")]
DryRun = Annotated[bool, Option("--dry-run", help="Check the inputs, show the plan and stop.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask before starting.")]
RecordOnly = Annotated[bool, Option("--record-only", help="Put the request in the ledger, and change nothing else.")]
Reveal = Annotated[bool, Option("--reveal", help="Show names and the records' text, which are otherwise masked.")]
AllowMost = Annotated[bool, Option("--allow-most", help="Go ahead even if most of a large store would be deleted.")]
Orphans = Annotated[
    Literal["erase", "keep"] | None,
    Option("--orphans", help="What to do with mem0's history of deleted memories, whose owner it no longer knows."),
]
EmbedderName = Annotated[
    str | None,
    Option("--embedder", help="MODULE:FUNCTION that embeds edited records again.", rich_help_panel=_AGENT),
]

Seed = Annotated[int, Option("--seed", min=0, max=2**31, help="Seeds splits, training and sampling.")]
Home = Annotated[Path | None, Option("--home", help="Where state lives; else $UNTEACH_HOME, else ./.unteach.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]

SEARCH = "The search"
Trees = Annotated[int, Option(help="One for each task that is searched.", rich_help_panel=SEARCH)]
Iterations = Annotated[int, Option(help="Of the search, in each tree.", rich_help_panel=SEARCH)]
Samples = Annotated[int, Option(help="Replies at each node.", rich_help_panel=SEARCH)]
Temperature = Annotated[float, Option(help="Higher tries rarer replies.", rich_help_panel=SEARCH)]
WarmStart = Annotated[int, Option(help="Scripted episodes to train on first; 0 for none.", rich_help_panel=SEARCH)]


def agent_from(
    file: Path | None,
    model: str | None,
    *,
    url: str | None = None,
    api_key_env: str | None = None,
    device: str | None = None,
    precision: str | None = None,
    schemas: list[Path] | None = None,
    stores: list[str] | None = None,
    embedder: str | None = None,
    python: str | None = None,
    has_traces: bool = False,
) -> "Agent":
    """Flags add to `--agent`. Without it, `--model` or `--memory` describes a whole agent, and no file is read."""
    from unteach.agent.description import Agent, Embedder, Tools
    from unteach.agent.file import AGENT_FILE, find_agent
    from unteach.models.protocol import Model

    standalone = model or python or has_traces or stores or (schemas and not Path(AGENT_FILE).exists())
    agent = Agent() if standalone and not file else find_agent(file)
    flags = {"url": url, "api_key_env": api_key_env, "device": device, "precision": precision}
    changes: dict[str, Any] = {key: value for key, value in flags.items() if value}
    if python and (model or url):
        raise BadInputError("--python is a whole agent, so it rules out --model and --url.")
    if python:
        agent = agent.with_model(Model(python=python))
    elif model:
        agent = agent.with_model(Model(name=model, **changes))
    elif url:
        raise BadInputError("--url needs --model, the name by which the server knows the model.")
    elif agent.model:
        agent = agent.with_model(Model(**{**agent.model.model_dump(), **changes}))
    tools = tuple(Tools(schema=path) for path in schemas or ())
    memory = agent.memory + Agent.model_validate({"memory": stores or ()}).memory
    if embedder:
        given = Embedder(python=embedder)
        memory = tuple(store.model_copy(update={"embedder": store.embedder or given}) for store in memory)
    return agent.model_copy(update={"tools": agent.tools + tools, "memory": memory})


def helper_from(role: str, name: str | None, url: str | None, key_variable: str | None) -> "dict[str, Model]":
    """What the flags for a writer or a judge change in the agent."""
    from unteach.models.protocol import Model

    if url and not name:
        flag = role.replace("_", "-")
        raise BadInputError(f"--{flag}-url needs --{flag}, the name by which the server knows the model.")
    return {role: Model(name=name, url=url, api_key_env=key_variable)} if name else {}


def arguments_from(pairs: list[str] | None) -> dict[str, str]:
    arguments = {name.strip(): value for name, _, value in (pair.partition("=") for pair in pairs or ())}
    if len(arguments) < len(pairs or ()) or not all(arguments.values()):
        raise BadInputError("Give --when as ARG=VALUE, once for each argument. Another value is another request.")
    return arguments


def allowing(agent: "Agent", unsafe_exec: bool) -> "Agent":
    if not (unsafe_exec and agent.environment):
        return agent
    return agent.model_copy(update={"environment": agent.environment.model_copy(update={"unsafe_exec": True})})
