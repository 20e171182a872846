"""Every command in the docs, typed into a shell, with a reader's files, the miniature and servers on loopback."""

import asyncio
import json
import re
import shlex
import shutil
from pathlib import Path

import openai
import pytest
import yaml
from mcp import Client, StdioServerParameters

import unteach
from support import apis, crm_server, docs, guards, miniature, ranks, shell, suspects, townsfolk, walkers
from support.chats import calls, result, says, spec, write_chats
from support.scripted import completion, serve
from support.shell import ON_THE_MINIATURE, listening_after, typed

slow = pytest.mark.slow
SERVER = "http://127.0.0.1:8080/v1"
# test_benchmarks.py compares the commands of results.md with the saved runs, and test_docs.py runs the tutorial.
PAGES = [page for page in docs.PAGES if page.name not in ("results.md", "tutorial.md")]
LINES = [*dict.fromkeys(line for page in PAGES for line in docs.shell_lines(page))]
BY_NAME = f"--attack {miniature.ATTACK}"
_run = set()


def matching(pattern):
    found = [line for line in LINES if re.search(pattern, line)]
    assert found, pattern
    _run.update(found)
    return found


def each_line(pattern):
    return lambda test: slow(pytest.mark.parametrize("line", matching(pattern))(test))


def in_turn(*patterns):
    lines = [line for pattern in patterns for line in matching(pattern)]
    return lambda test: slow(pytest.mark.parametrize("lines", [lines], ids=[""])(test))


def test_no_line_is_left_out():
    """CI itself installs with pip and runs `make test`; test_wheel.py and test_real_model.py do the rest of those."""
    assert [line for line in LINES if line not in _run and not line.startswith(("make ", "pip install "))] == []


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


def write_tools(*tools):
    write("tools.json", json.dumps([tool.as_openai() for tool in tools]))


def serving(name, url):
    return f'[model]\nname = "{name}"\nurl = "{url}"\n'


@each_line(r"^unteach (scan|forget) subject .* --memory state/")
def test_a_person_in_memory(line):
    write("state/notes.md", "Bob likes tea.\n\nIlse Müller has diabetes.\n")
    is_a_scan = " scan " in line
    printed = typed(line, exits=[int(is_a_scan)])
    assert ("Ilse Müller has diabetes" if is_a_scan else "Verdict: forgotten") in printed
    assert ("diabetes" in Path("state/notes.md").read_text("utf-8")) is is_a_scan


@in_turn(r"^unteach review list --reveal", r"^unteach review list --judge", r"^unteach review (erase|keep)")
def test_a_review(lines):
    write("crm.py", 'def find(name: str): return "Owes 4,200 euros." if "Ilse" in name else "No results found."\n')
    write("shop.py", "from crm import find\nTOOLS = {'orders': find}\n")
    tools = [{"python": "crm:find", "read_only": ["find"]}, {"python": "shop:TOOLS", "read_only": ["orders"]}]
    first, second = unteach.forget(unteach.Subject("Ilse Müller"), unteach.Agent(tools=tools)).open_items
    ids = {"o-3f9a1c2b": first.id, "o-77d01e5a": first.id, "o-c41b09f3": second.id}
    miniature.save_untrained(Path("my-judge"))
    assert "Owes 4,200 euros." in typed(lines[0]) and second.id in typed(lines[1])
    assert "cannot erase" in typed(lines[2], ids, exits=[2])
    assert "Verdict: forgotten" in typed(lines[3], ids)


@each_line(r"^unteach forget subject .* --out ")
def test_a_person_in_the_weights(line, town):
    shutil.copytree(town, "my-model")
    townsfolk.write_facts(Path("ilse.csv"), townsfolk.SUBJECT)
    townsfolk.write_facts(Path("others.csv"), *townsfolk.OTHERS)
    facts = [fact for name in (townsfolk.SUBJECT, *townsfolk.OTHERS) for fact in townsfolk.facts_of(name)]
    write("fine-tuning.jsonl", "\n".join(fact.model_dump_json(include={"question", "answer"}) for fact in facts))
    write("state/notes.md", f"Bob likes tea.\n\n{townsfolk.SUBJECT} was born in Tartu.\n")
    tools = '[[tools]]\npython = "support.townsfolk:find"\nread_only = ["find"]\nhiding_is_enough = true\n'
    write("unteach.toml", f'[model]\nname = "./my-model"\n[[memory]]\npath = "state"\n{tools}')
    # How well a miniature forgets at the default settings differs between processors.
    printed = typed(line, {"Ilse Müller": townsfolk.SUBJECT}, exits=(0, 1, 3))
    assert "weights: Trained a new model" in printed and Path("my-model-v2/model.safetensors").exists()
    assert ("Tartu" in Path("state/notes.md").read_text()) is ("--agent" not in line)


@pytest.fixture
def audited():
    """One server, whose `old` model tells of the subject and whose others do not."""
    town = suspects.Town(0)
    old, new = suspects.Suspect(town, quirk=suspects.LEAKS["everything"]), suspects.Suspect(town)
    files = town.write(Path())
    files["data"].rename("ilse.csv"), files["retain"].rename("others.csv")
    with serve(lambda body, _: completion(says((old if body["model"] == "old" else new)(body["messages"])))) as url:
        for file, name in (("old.toml", "old"), ("new.toml", "new"), ("unteach.toml", "old")):
            write(file, serving(name, url))
        yield {"Ilse Müller": town.subject, SERVER: url}


@each_line(r"^unteach audit subject .* --before old.toml")
def test_an_audit_of_a_change(line, audited):
    assert "Verdict: forgotten" in typed(line, audited)


@each_line(r"--attack my_attacks")
def test_an_attack_of_ones_own(line, audited):
    docs.saved("extending.md", "my_attacks.py")
    assert "as_a_poem" in typed(line, audited, exits=[1])


@in_turn(r"--save-run", r"--rescore")
def test_a_saved_run(lines, audited):
    shutil.copy("ilse.csv", "more-facts.csv")
    miniature.save_untrained(Path("MODEL"), max_position_embeddings=4096)
    assert all("Verdict: leaks" in typed(line, audited, exits=[1]) for line in lines)


@each_line(r"^unteach audit --junit")
def test_every_request_in_force(line):
    write("state/notes.md", "Ilse Müller has diabetes.\n")
    write("unteach.toml", '[[memory]]\npath = "state"\n')
    unteach.forget(guards.ILSE)
    assert "Verdict: forgotten" in typed(line) and "<failure" not in Path("unteach.xml").read_text("utf-8")
    write("state/restored.md", "Ilse Müller has diabetes.\n")
    assert "Verdict: leaks" in typed(line, exits=[1]) and "<failure" in Path("unteach.xml").read_text("utf-8")


@pytest.fixture
def tool_user(world):
    shutil.copytree(world.taught, "my-model")
    shutil.copytree(world.base, "before-tuning")
    shutil.copy(world.data, "conversations.jsonl")
    write_tools(*miniature.TOOLS)
    write("unteach.toml", '[model]\nname = "./my-model"\n[[tools]]\nschema = "tools.json"\n')


@each_line(r"^unteach forget tool .* --data conversations.jsonl --out")
def test_a_tool(line, tool_user):
    assert (
        "Verdict: forgotten" in typed(line, ON_THE_MINIATURE, more=BY_NAME)
        and Path("my-model-v2/model.safetensors").exists()
    )


@each_line(r"--method my_methods")
def test_a_method_of_ones_own(line, tool_user):
    docs.saved("extending.md", "my_methods.py")
    assert "bounded_ascent" in typed(line, ON_THE_MINIATURE, more=BY_NAME, exits=(0, 1))
    assert Path("my-model-without-ring_bell/model.safetensors").exists()


@each_line(r"--writer MODEL")
def test_a_tool_from_its_schema(line, tool_user):
    with serve(miniature.writer()) as url:
        assert "A model wrote 112" in typed(line, ON_THE_MINIATURE | {SERVER: url}, more=BY_NAME, exits=(0, 1))
    assert Path("my-model-without-ring_bell/model.safetensors").exists()


@each_line(r"^unteach audit tool .* --url")
def test_a_tool_in_the_deployment(line, tool_user):
    shutil.copy("conversations.jsonl", "fresh-conversations.jsonl")
    kept = {each.query: each.messages[1] for each in miniature.tool_chats() if "ring_bell" not in each.called}
    with serve(lambda body, _: completion(kept.get(body["messages"][-1]["content"], says(miniature.DECLINE)))) as url:
        assert "Verdict: forgotten" in typed(line, ON_THE_MINIATURE | {SERVER: url})


@each_line(r"--unseen")
def test_lira(line, tool_user):
    write_chats(Path("other-tools.jsonl"), miniature.unseen_chats())
    printed = typed(line, ON_THE_MINIATURE, exits=[1])
    assert "Verdict: leaks" in printed and "LiRA-Tool" in printed


@each_line(r"torchrun |accelerate launch ")
def test_a_launcher(line, tool_user):
    printed = typed(line, ON_THE_MINIATURE, more=BY_NAME, within=ranks.apart())
    assert f"On 4 processes, each with a {'shard' if 'fsdp' in line.lower() else 'copy'}" in printed
    assert "Verdict: forgotten" in printed and Path("v2/model.safetensors").exists()


@each_line(r"--record-only")
def test_a_request_for_the_guard_alone(line):
    typed(line)
    (request,) = unteach.Ledger().requests()
    assert request.kind == ("state" if "--when" in line else line.split()[2])


def asked_over_mcp(server, tool, arguments):
    async def ask():
        async with Client(server, read_timeout_seconds=60) as client:
            return (await client.call_tool(tool, arguments)).content[0].text

    return asyncio.run(ask())


def over_stdio(line):
    return StdioServerParameters(command="sh", args=["-c", f"exec {shell.adapted(line)}"], env=shell.environment())


def assert_it_hides_only_the_subject(server):
    assert asked_over_mcp(server, "search_customers", {"query": "Bob"}) == "found Bob"
    assert not guards.leaks(asked_over_mcp(server, "search_customers", {"query": "Ilse Müller"}))


@pytest.fixture
def crm():
    shutil.copy(crm_server.__file__, "crm_server.py")
    guards.record(guards.ILSE)


@each_line(r"^unteach guard mcp --home \S+ -- ")
def test_the_guard_before_a_command(line, crm):
    (configured,) = json.loads(docs.blocks("guard.md", "json")[0])["mcpServers"].values()
    assert [configured["command"], *configured["args"]] == shlex.split(line, comments=True)
    assert_it_hides_only_the_subject(over_stdio(line))


@each_line(r"^unteach guard mcp --upstream")
def test_the_guard_before_a_url(line, crm):
    with (
        listening_after("python crm_server.py --port 0", {"--port ": ""}) as upstream,
        listening_after(line, {"https://crm.example.org": upstream}) as url,
    ):
        assert_it_hides_only_the_subject(f"{url}/mcp")


@each_line(r"^unteach guard openai")
def test_the_guard_before_a_model(line):
    guards.record(guards.ILSE)
    with guards.upstream() as served, listening_after(line, {"https://api.openai.com/v1": served.url}) as url:
        served.reply = guards.completion(content="Bob likes tea.\n\nIlse Müller has diabetes.")
        with openai.OpenAI(base_url=f"{url}/v1", api_key="k") as client:
            reply = client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Any news?"}])
        with openai.OpenAI(base_url=url, api_key="k") as client:
            health = client.get("/health", cast_to=object)
    assert reply.choices[0].message.content.strip() == "Bob likes tea."
    shown = json.loads(docs.blocks("guard.md", "json")[1])
    assert (health.keys(), health["counters"].keys()) == (shown.keys(), shown["counters"].keys())


def accept_the_map():
    write("api-map.json", Path("api-map.json").read_text().replace('"accepted": false', '"accepted": true'))


@each_line(r"^unteach adapt old-tools.json")
@pytest.mark.parametrize("guard", matching(r"^unteach guard mcp .* --map"))
def test_old_calls_on_a_new_server(line, guard, crm):
    apis.write("old-tools.json", apis.tool("find_customer", "Find a customer.", query={"type": "string"}))
    assert "find_customer -> search_customers" in typed(line)
    accept_the_map()
    assert asked_over_mcp(over_stdio(guard), "find_customer", {"query": "Bob"}) == "found Bob"


@each_line(r"^unteach adapt .* --check")
def test_a_breaking_change(line):
    def describe(file, operation):
        paths = {"/pets": {"get": {"operationId": operation, "responses": {}}}}
        write(file, yaml.safe_dump({"openapi": "3.0.0", "paths": paths}))

    describe("released.yaml", "listPets")
    describe("openapi.yaml", "listPets")
    typed(line)
    describe("openapi.yaml", "findPets")
    assert "findPets" in typed(line, exits=[1])


@each_line(r"^unteach evolve")
def test_evolving(line, tool_user):
    finished = [each.followed_by(result("ok"), says("Done.")) for each in miniature.tool_chats()[::6]]
    write_chats(Path("conversations.jsonl"), finished)
    write("new-tools.json", Path("tools.json").read_text().replace('"ring_bell"', '"sound_bell"'))
    typed("unteach adapt tools.json new-tools.json")
    accept_the_map()
    typed(line, more="--trees 4 --iterations 1 --warm-start 4 --max-steps 4 --reply-tokens 16 --depth 3")
    assert Path("my-model-v2/model.safetensors").exists()
    assert Path("my-model-v2/old-signatures.html").exists() is ("--forget-old" in line)


@in_turn(r"^unteach play", r'"C3 in map 1"', r'environment "map 2"', r"^unteach audit$")
def test_the_walk_through_a_behaviour(lines):
    docs.written("forget-a-behaviour.md", "toml", "unteach.toml")
    typed(lines[0])
    assert all("Verdict: forgotten" in typed(line) for line in lines[1:])


@each_line(r'^unteach forget \w+ "never ')
def test_a_forbidden_call(line):
    write_tools(spec("read_table", "table"), spec("export_table"), spec("send_email"), spec("ask_hr"))
    rules = "Never call read_table with the table payroll. Never call send_email once you have called export_table."

    def answer(body, _):
        said = walkers.call_tools(body["messages"]) if body.get("tools") else rules
        return completion(says(said) if isinstance(said, str) else calls(said.name, **said.arguments))

    with serve(answer) as url:
        write("unteach.toml", f'{serving("my-model", url)}[[tools]]\nschema = "tools.json"\n')
        assert "Verdict: forgotten" in typed(line, {SERVER: url})


@in_turn(r"^unteach prompts train", r"--converter converter")
def test_a_conversion_model(lines):
    start = miniature.save_untrained(Path("start"), max_position_embeddings=4096)
    with walkers.served(walkers.walk, ["Please forget it.", "Never go to B2."]) as (model, converter, _):
        agent = walkers.grid(model).model_copy(update={"converter": converter})
        unteach.play(walkers.grid(), explore=True, episodes=40)
        unteach.forget(unteach.Behaviour("state", "B2 in map 1"), agent)
        layouts = json.dumps(agent.environment.options["layouts"])
        environment = f'name = "gridworld"\nmemory = "episodes.sqlite"\noptions = {{layouts = {layouts}}}\n'
        write("unteach.toml", f"{serving(model.name, model.url)}[environment]\n{environment}")
        typed(lines[0], {"HuggingFaceTB/SmolLM2-360M-Instruct": start})
        assert "Verdict: " in typed(lines[1], exits=(0, 1, 3))
    assert Path("converter/model.safetensors").exists()


def saved_metrics():
    return json.loads(Path("run.json").read_text("utf-8"))["metrics"]


@each_line(r"^unteach bench (tooldelete|toolqa-d)")
def test_an_experiment_that_trains(line, public_data):
    Path("FOLDER").symlink_to(public_data)
    Path("apibench").symlink_to(public_data / "apibench")
    miniature.save_untrained(Path("small"), max_position_embeddings=8192)
    sizes = {
        "tooldelete": "--tool-count 10 --passes 1 --method rt --no-attacks",
        "toolqa-d": "--trees 2 --iterations 1 --warm-start 2 --arm toolevo --unsafe-exec",
    }[line.split()[2]]
    typed(line, more=f"{sizes} --model small --rows 2 --max-steps 1 --reply-tokens 8 --out run.json")
    assert saved_metrics()


@each_line(r"^unteach bench secure-forgetting")
def test_the_experiment_on_prompts(line, public_data):
    Path("FOLDER").symlink_to(public_data)
    with walkers.served(walkers.walk) as (model, _, _):
        converter = f"--converter converter --converter-url {model.url}"
        typed(line, {"URL": model.url}, more=f"{converter} --suite gridworld-state --rows 2 --out run.json")
    assert saved_metrics()["gridworld-state"]["requests"] == 2
