"""Mistakes in the variables that stand in for a launcher."""

import pytest


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"LOCAL_RANK": ""}, "needs the variable LOCAL_RANK"),
        ({"WORLD_SIZE": "two"}, "WORLD_SIZE must be a whole number"),
        ({"RANK": "2"}, "RANK is 2, but"),
        ({"UNTEACH_RENDEZVOUS": ""}, "no rendezvous address"),
        ({"UNTEACH_RENDEZVOUS": "meet"}, "Set it to file:///A/SHARED/FILE, tcp://HOST:PORT or env://"),
        ({"UNTEACH_RENDEZVOUS": "file:///no/such/meet"}, "a folder that exists"),
    ],
)
def test_a_wrong_variable_is_named_before_anyone_waits(cli, monkeypatch, tmp_path, changed, cause):
    given = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "2", "UNTEACH_RENDEZVOUS": f"file://{tmp_path}/meet"}
    for name, value in (given | {"MASTER_ADDR": ""} | changed).items():
        monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name, raising=False)
    done = cli("teach", "--model", "none", "--data", "none", "--out", "new")
    assert done.exit_code == 2 and cause in done.output
