"""Small versions of an API."""

import json
from pathlib import Path

from unteach.core.chat import ToolSpec
from unteach.data.api_files import ApiVersion
from unteach.migrate.mapping import compare


def tool(name, description, required=None, **fields):
    properties = {key: {"type": "string", "description": v} if isinstance(v, str) else v for key, v in fields.items()}
    schema = {"type": "object", "properties": properties, "required": [*fields] if required is None else required}
    return ToolSpec(name=name, description=description, parameters=schema)


FIND = tool("find_customer", "Find a customer by name or e-mail address.", query="The words to look for.")
SEARCH = tool("search_customers", FIND.description, text="The words to look for.")


def write(name, *tools):
    rows = [{"name": t.name, "description": t.description, "inputSchema": t.parameters} for t in tools]
    Path(name).write_text(json.dumps({"tools": rows}, indent=1))
    return name


def mapped(old, new):
    return compare(ApiVersion.of(old), ApiVersion.of(new))
