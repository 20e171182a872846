"""Opens an agent's tools. This is the only way to them, and it always applies `read_only`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from unteach.agent.file import Agent, Tools
from unteach.agent.python_tools import PythonTools
from unteach.agent.toolbox import Combined, ReadOnly, Schemas, Toolbox
from unteach.core.errors import BadInputError, suggestion
from unteach.data.schemas import distinct_tools, read_schemas


@contextmanager
def open_toolbox(agent: Agent) -> Iterator[Combined]:
    """One box for each of the agent's sources, in their order."""
    with ExitStack() as stack:
        toolbox = Combined([_read_only(_open(source, stack), source) for source in agent.tools])
        distinct_tools(toolbox.tools, "The agent's tools")
        yield toolbox


def _open(source: Tools, stack: ExitStack) -> Toolbox:
    if source.schema_file:
        return Schemas(read_schemas(source.schema_file))
    if source.python:
        return PythonTools.imported(source.python, source.folder)
    from unteach.agent.mcp_tools import connect

    return stack.enter_context(connect(source))


def _read_only(box: Toolbox, source: Tools) -> ReadOnly:
    names = [tool.name for tool in box.tools]
    for name in source.read_only:
        if name not in names:
            raise BadInputError(f"read_only names {name!r}, which {source.describe()} lacks.{suggestion(name, names)}")
    return ReadOnly(box, source.read_only)
