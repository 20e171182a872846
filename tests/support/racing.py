"""Runs in real processes, forked from one that has already imported Unteach."""

import multiprocessing
import time

import unteach
from unteach.channels.memory.stores.locks import holding

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["unteach._api", "unteach.channels.memory.stores.postgres", "support.stores"])


def hold_for_ever(place, held):
    with holding([place]):
        held.set()
        time.sleep(600)


def _forget(start, subject, places, home):
    memory = [unteach.Memory(url=place) if "://" in place else unteach.Memory(path=place) for place in places]
    start.wait(120)
    assert unteach.forget(subject, unteach.Agent(memory=memory), home=home).verdict == "forgotten"


def forget_at_once(runs):
    """Each run is a subject, its stores and a home. Gives the exit codes, 0 for `forgotten`."""
    start = PROCESSES.Barrier(len(runs))
    processes = [PROCESSES.Process(target=_forget, args=(start, *run), daemon=True) for run in runs]
    for process in processes:
        process.start()
    for process in processes:
        process.join(240)
    return [process.exitcode for process in processes]
