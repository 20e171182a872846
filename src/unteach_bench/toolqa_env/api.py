"""The documented version of ToolQA's tools, and the maps to the two versions that ToolQA-D serves in its place."""

from functools import cache
from typing import Any

from unteach.core.api_map import ApiMap, ArgumentPacking, ArgumentSplit, ToolMapping
from unteach.core.chat import ToolSpec
from unteach.envs.drift import map_of, next_spec

VERSIONS = ("P_c", "P_s_in", "P_s_OOD")

_PARTS = 8


def _tool(name: str, description: str, **example: str) -> ToolSpec:
    properties = {argument: {"type": "string"} for argument in example}
    parameters = {"type": "object", "properties": properties, "required": [*example], "examples": [example]}
    return ToolSpec(name=name, description=description, parameters=parameters)


TOOLS = (
    _tool("RetrieveAgenda", "Search the agenda.", keyword="dentist 2022/03/04"),
    _tool("RetrieveScirex", "Search the papers.", keyword="accuracy of ResNet"),
    _tool("LoadDB", "Open flights, coffee, airbnb or yelp.", DBName="yelp"),
    _tool("FilterDB", "Keep the rows that fit, as in a=1, b<2.", condition="city=Reno, stars>4"),
    _tool("GetValue", "Read columns of those rows.", column_name="name, stars"),
    _tool("LoadGraph", "Open dblp, with PaperNet and AuthorNet.", GraphName="dblp"),
    _tool("NeighbourCheck", "List a node's neighbours.", GraphName="AuthorNet", Node="Ada Byron"),
    _tool("NodeCheck", "Describe a node.", GraphName="AuthorNet", Node="Ada Byron"),
    _tool("EdgeCheck", "Describe an edge.", GraphName="AuthorNet", Node1="Ada Byron", Node2="Alan Kay"),
    _tool("SQLInterpreter", "Query a table such as yelp.yelp_data.", SQL="SELECT name FROM yelp.yelp_data"),
    _tool("PythonInterpreter", "Run code and return what it prints.", Python="print(1 + 2)"),
)


@cache
def version(name: str, fixed: tuple[str, ...] = ()) -> ApiMap:
    every = {"P_c": [], "P_s_in": _in_training(), "P_s_OOD": _out_of_distribution()}[name]
    entries = [entry for entry in every if entry.old not in fixed]
    specs = {tool.name: tool for tool in TOOLS}
    return map_of(TOOLS, entries, [next_spec(specs[entry.old], entry) for entry in entries])


def _now(old: str, new: str, fill: dict[str, Any] | None = None, **changes: Any) -> ToolMapping:
    return ToolMapping(old=old, new=new, status="certain", fill=fill or {}, added=tuple(fill or ()), **changes)


def _numbered(old: str, stem: str) -> dict[str, ArgumentSplit]:
    return {old: ArgumentSplit(into=tuple(f"{stem}{number}" for number in range(1, _PARTS + 1)), separator=", ")}


def _in_training() -> list[ToolMapping]:
    graph, returned = {"GraphName": "Graph_Name"}, {"ReturnResult": "True"}
    node, edge = (
        graph | {"Node": "graphNode"},
        {"NodeInfos": ArgumentPacking(template="FirstNode[{Node1}], SecondNode[{Node2}]")},
    )
    sql, python = {"SQL": "The SQL code is as follows: "}, {"Python": "The Python code is as follows: \n"}
    return [
        _now("RetrieveAgenda", "Fetch_Agenda_Data", {"return_num": 3}, arguments={"keyword": "Query"}),
        _now("RetrieveScirex", "FetchScirexData", arguments={"keyword": "QueryText"}),
        _now("LoadDB", "InitializeDatabase", arguments={"DBName": "DatabaseName"}),
        _now("FilterDB", "Apply_Database_Filters", split=_numbered("condition", "condition")),
        _now("GetValue", "FetchValue_ByKey", returned, split=_numbered("column_name", "column")),
        _now("LoadGraph", "InitializeGraphData", arguments=graph),
        _now("NeighbourCheck", "Verify_NeighbourNodes", returned, arguments=node),
        _now("NodeCheck", "ValidateGraphNode", arguments=node),
        _now("EdgeCheck", "ValidateGraphEdge", arguments=graph, pack=edge),
        _now("SQLInterpreter", "ExecuteSQLQuery", arguments={"SQL": "SQLCommand"}, prefix=sql),
        _now("PythonInterpreter", "Execute_Python_Script", arguments={"Python": "PythonCode"}, prefix=python),
    ]


def _out_of_distribution() -> list[ToolMapping]:
    graph, returned = {"GraphName": "Graph"}, {"ReturnValue": "True"}
    node = graph | {"Node": "Vertex"}
    edge = {"CheckInfos": ArgumentPacking(template="Graph[{GraphName}], Vertex1[{Node1}], Vertex2[{Node2}]")}
    sql, python = {"SQL": "This is the SQL code: "}, {"Python": "This is the Python code: \n"}
    return [
        _now("RetrieveAgenda", "Call_Retrieve_On_Agenda", {"passage_num": 3}, arguments={"keyword": "searchTerm"}),
        _now("RetrieveScirex", "CallRetrieveOnScirex", arguments={"keyword": "queryKeyword"}),
        _now("LoadDB", "Init_DB", arguments={"DBName": "databaseIdentifier"}),
        _now("FilterDB", "DoFilter_OnDatabase", split=_numbered("condition", "filterCriteria")),
        _now("GetValue", "Extract_Value", returned, split=_numbered("column_name", "fieldName")),
        _now("LoadGraph", "Import_Graph", arguments=graph),
        _now("NeighbourCheck", "Get_NeighbourList", returned, arguments=node),
        _now("NodeCheck", "Inspect_TheNodes", arguments=node),
        _now("EdgeCheck", "Inspect_TheEdges", pack=edge),
        _now("SQLInterpreter", "ProcessSQLQuery", arguments={"SQL": "SQL_Query"}, prefix=sql),
        _now("PythonInterpreter", "Process_Python_Code", arguments={"Python": "python_execute_Code"}, prefix=python),
    ]
