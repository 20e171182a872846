"""ToolQA's tools, and its three API versions."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from support.chats import chat, user
from unteach.core.chat import ToolCall
from unteach.envs.worlds.sandbox import Sandbox
from unteach.migrate.tasks import ApiTask
from unteach.migrate.training import demonstrated
from unteach_bench.toolevo_arms import ARMS, from_traces, prepared
from unteach_bench.toolqa import ToolQaD
from unteach_bench.toolqa_env import coffee
from unteach_bench.toolqa_env.api import TOOLS, VERSIONS, version
from unteach_bench.toolqa_env.questions import read_suite
from unteach_bench.toolqa_env.tools import FILES, Corpus, ToolQa

GROUND = ToolQaD(Path(), 0)
SERVERS = GROUND.servers
PAPERS = [
    {"id": 1, "title": "On Engines", "authors": [{"name": "Ada", "org": "Kent"}, {"name": "Bo"}], "references": [2]},
    {"id": 2, "title": "On Looms", "authors": [{"name": "Ada"}], "year": 1840},
]
CORPUS = {
    "coffee": "\ufeffDate;Open;Close\r\n2001-02-03;9.5;10.25\r\n\r\n2001-02-04;100;8\r\n",
    "yelp": '{"name": "Tea, Cake", "city": "Reno", "stars": 4.5}\n{"name": "Bar", "city": "Reno", "stars": null}',
    "agenda": '{"event": "Ada sees the dentist."}\n{"event": "Bo bakes."}',
    "dblp": "\n".join(map(json.dumps, PAPERS)),
}


@pytest.fixture
def corpus():
    for domain, text in CORPUS.items():
        Path(FILES[domain]).parent.mkdir()
        Path(FILES[domain]).write_text(text, newline="")
    return Corpus(Path(), Sandbox(is_unsafe_allowed=True))


def caller(corpus):
    tools = ToolQa(corpus)
    return lambda name, **arguments: tools.call(ToolCall(name=name, arguments=arguments))


def test_tables_are_filtered_step_by_step(corpus):
    call = caller(corpus)
    assert call("GetValue", column_name="Open") == "Error: no database is open."
    assert call("LoadDB", DBName="coffee") == "Columns: Date, Open, Close"
    assert call("FilterDB", condition="Open<20, Date>=2001-01-01") == "Rows: 1"
    assert call("FilterDB", condition="Close=8") == "Error: no row fits."
    assert call("GetValue", column_name="Open, Close") == "Open: 9.5, Close: 10.25"
    call("LoadDB", DBName="yelp")
    assert call("FilterDB", condition="name=Tea, Cake, city=Reno") == "Rows: 1"
    assert call("GetValue", column_name='stars" FROM x --').startswith("Error: there is no column")
    assert call("LoadDB", DBName="flights") == "Error: there is no database flights."


def test_sql_only_reads(corpus):
    call = caller(corpus)
    assert call("SQLInterpreter", SQL="SELECT max(Open) FROM coffee.coffee_data") == "100"
    for statement in ("DELETE FROM coffee.coffee_data", "ATTACH 'made.db' AS made", "SELECT 1; SELECT 2"):
        assert call("SQLInterpreter", SQL=statement).startswith("Error")
    assert not Path("made.db").exists() and call("SQLInterpreter", SQL="SELECT count(*) FROM coffee_data") == "2"


def test_retrieval_graphs_and_python(corpus):
    call = caller(corpus)
    assert call("RetrieveAgenda", keyword="dentist") == "Ada sees the dentist."
    assert call("NodeCheck", GraphName="AuthorNet", Node="Ada").startswith("Error")
    call("LoadGraph", GraphName="dblp")
    assert call("NodeCheck", GraphName="AuthorNet", Node="Ada") == '{"org": "Kent"}'
    assert call("NeighbourCheck", GraphName="PaperNet", Node="On Engines") == '["On Looms"]'
    assert json.loads(call("EdgeCheck", GraphName="AuthorNet", Node1="Bo", Node2="Ada"))["papers"] == ["On Engines"]
    assert call("PythonInterpreter", Python="print({'a': 6 * 7})") == "{'a': 42}"
    assert call("PythonInterpreter", Python="1 / 0").startswith("Error: ZeroDivisionError")
    assert call("PythonInterpreter", Python="raise SystemExit").startswith("Error")


def worked(corpus, text, answer):
    task = ApiTask(chat(user(text), tools=TOOLS), lambda: ToolQa(corpus), answer)
    return replace(task, solution=coffee.solution(text, task.tools()))


def test_the_helps_are_what_they_say(corpus):
    task, drift = (
        worked(corpus, "What was the opening price of coffee on 2001-02-03?", "9.5"),
        SERVERS["P_s_OOD"],
    )
    history = demonstrated(replace(task, drift=drift))
    rebuilt = {tool.name for tool in from_traces(TOOLS, [history])}
    assert rebuilt ^ {tool.name for tool in TOOLS} == {
        *("LoadDB", "FilterDB", "GetValue"),
        *("Init_DB", "DoFilter_OnDatabase", "Extract_Value"),
    }
    assert "Init_DB" in from_traces(TOOLS, [history[:2]])[2].description
    assert prepared(ARMS["refreshed-docs"], drift, [task], list)[0].prompt.tools == drift.map.schemas.new
    (proxied,) = prepared(ARMS["reviewed-proxy"], drift, [task], list)
    assert proxied.episode(task.solution[:4]).results(task.solution[4], None)[0].content == "9.5"
    assert "LoadDB" in GROUND.in_training(ARMS["held-out-tool"].searches_on, "").map.unchanged


def test_the_versions_are_those_of_toolqa_d(public_data):
    upstream = json.loads((public_data / "toolqa_d/api_versions.json").read_text())
    for number, name in list(enumerate(VERSIONS))[1:]:
        for entry in version(name).tools:
            assert upstream["toolqa_name"][str(number)][entry.new] == entry.old
            ours = version(name).new_specs[entry.new].parameters["required"]
            theirs = upstream["toolqa_params"][str(number)][entry.old]
            assert {each.rstrip("1") for each in ours} == {each.rstrip("1") for each in theirs}


def test_the_tools_answer_the_coffee_questions_in_every_version(public_data):
    corpus = Corpus(public_data / "toolqa/external_corpus", Sandbox(is_unsafe_allowed=True))
    trained, tested = read_suite(public_data / "toolqa_d", "coffee-easy", corpus)
    assert len(tested) == 78 and not {q.text for q in trained} & {q.text for q in tested}
    for number, question in enumerate(tested):
        task = replace(worked(corpus, question.text, question.answer), drift=[*SERVERS.values()][number % 3])
        assert task.reward(demonstrated(task)) == 1, question
    assert [*map(len, read_suite(public_data / "toolqa_d", "airbnb-easy", corpus))] == [25, 1]
    assert len(read_suite(public_data / "toolqa_d", "gsm8k-easy", corpus)[1]) == 75
