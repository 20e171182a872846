"""Erasure on random logs, documents, chats and databases, in which everything has a known owner."""

import shutil

import pytest

from support.random_stores import KINDS, build
from support.random_stores.checking import erase, left, lost, records
from support.stores import snapshot

QUICK, ALL = 152, 2000


@pytest.fixture(scope="module", params=[QUICK, pytest.param(ALL, marks=pytest.mark.slow)])
def outcomes(request, tmp_path_factory):
    folder, found = tmp_path_factory.mktemp("random") / "case", []
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNTEACH_KEY_FILE", str(folder / "key"))
        for seed in range(request.param):
            found.append(erase(build(seed, folder / "memory"), folder / "home"))
            shutil.rmtree(folder)
    return found


def described(failures):
    seeds = ", ".join(str(each.case.seed) for each in failures)
    how = "To look at one, from tests/: python -m support.random_stores SEED FOLDER"
    return "\n".join([f"{len(failures)} seeds: {seeds}", how, *map(str, failures[:15])])


def test_nothing_of_a_bystanders_is_lost(outcomes):
    failures = [each for each in outcomes if each.lost]
    assert len(failures) == 0, described(failures)


def test_forgotten_never_comes_with_a_fact_left(outcomes):
    failures = [each for each in outcomes if each.verdict == "forgotten" and each.left]
    assert len(failures) == 0, described(failures)


def test_nine_in_ten_stores_with_owner_keys_end_in_forgotten(outcomes):
    keyed = [each for each in outcomes if each.case.keyed]
    failures = [each for each in keyed if each.verdict != "forgotten"]
    assert len(keyed) > len(outcomes) / 2
    assert len(failures) <= len(keyed) / 10, described(failures)


def test_every_run_is_finished_or_stops_before_any_change(outcomes):
    failures = [each for each in outcomes if each.verdict == "unfinished"]
    assert len(failures) == 0, described(failures)


def test_the_checks_see_an_untouched_store_and_a_deleted_one_for_what_they_are(tmp_path):
    for seed in range(QUICK):
        case = build(seed, tmp_path / str(seed))
        before = records(case)
        assert lost(case, before) == [], seed
        assert len(left(case, before)) >= len(case.secrets) > 0, seed
        shutil.rmtree(case.folder)
        assert len(lost(case, before)) == len(case.bystanders) + len(case.kept) > 0, seed
        assert left(case, before) == [], seed


@pytest.mark.parametrize("seed", range(len(KINDS)))
def test_a_seed_gives_the_same_store_again(seed, tmp_path):
    first, second = (sorted(snapshot(build(seed, tmp_path / name).folder).values()) for name in "ab")
    assert first == second != []
