import importlib
from pathlib import Path

from unteach.data.examples import read_examples
from unteach.example.helpdesk import tool_names, write_helpdesk

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def wordings(path):
    """Each query with its arguments' values taken out."""
    found = []
    for example in read_examples(path):
        query = example.query
        for call in example.messages[1].calls:
            for value in sorted(call.arguments.values(), key=len, reverse=True):
                query = query.replace(value, "")
        found.append(query.casefold())
    return found


def test_the_help_desks_probes_are_in_wordings_that_were_never_taught(tmp_path):
    write_helpdesk(tmp_path, tool_names(), 0)
    probes = wordings(tmp_path / "probes.jsonl")
    assert len(tool_names()) == 20
    assert len(set(probes)) == len(probes) == 317
    assert not set(probes) & set(wordings(tmp_path / "conversations.jsonl"))


def test_every_toolalpaca_instruction_is_used_or_counted(public_data, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    names, counts = importlib.import_module("toolalpaca").write_toolalpaca(public_data, tmp_path, 4, 0)
    examples = read_examples(tmp_path / "conversations.jsonl") + read_examples(tmp_path / "probes.jsonl")
    assert (counts["apis"], len(examples) + counts["unusable_instructions"]) == (17, 173)
    assert all(example.called <= {tool.name for tool in example.tools} for example in examples)
    assert set(names) < {name for example in examples for name in example.called}
