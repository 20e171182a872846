"""A file is replaced whole, with its permissions and with every line that was appended meanwhile."""

import itertools
import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from support.stores import forget
from unteach.channels.memory.stores import replacing
from unteach.core import atomic
from unteach.core.errors import UnreadableError

BEAT = b"heartbeat\n"
NO_ID = 0xFFFFFFFF
# The owner may read and write, group 1234 may do nothing, and everyone else may read.
ACL = struct.pack("<I", 2) + b"".join(
    struct.pack("<HHI", *entry)
    for entry in [(1, 6, NO_ID), (4, 4, NO_ID), (8, 0, 1234), (16, 4, NO_ID), (32, 4, NO_ID)]
)


@pytest.fixture
def log(monkeypatch):
    monkeypatch.setattr(replacing, "_SETTLE_SECONDS", 0)
    Path("state").mkdir()
    (path := Path("state/app.log")).write_bytes(BEAT + b"Ilse M\xc3\xbcller has diabetes\n")
    return path


def append(path, line=BEAT):
    with path.open("ab") as file:
        file.write(line)


def rewrite(path, meanwhile=lambda replacement: None):
    with path.open("rb") as source, replacing.replace(path, source, path.stat().st_size) as replacement:
        replacement.file.write(source.readline())
        meanwhile(replacement)
    return replacement.old


def set_attribute(path, name, value):
    try:
        os.setxattr(path, name, value)
    except (OSError, AttributeError):
        pytest.skip("this file system has no ACLs or extended attributes")


@pytest.mark.parametrize("name", ["app.log", "ü" * 125])
def test_lines_that_repeat_earlier_ones_are_carried_over(log, name):
    log = log.rename(log.with_name(name))
    with log.open("ab", buffering=0) as late:
        old = rewrite(log, lambda _: append(log))
        late.write(BEAT)
        assert replacing.settle([old]) == [old]
    append(log)
    assert replacing.recover(log.parent, name) == []
    assert (log.read_bytes(), list(log.parent.iterdir())) == (BEAT * 4, [log])


def test_a_kill_at_every_step_carries_each_line_over_once(log):
    def killed_at(step):
        calls = itertools.count()
        for name in ("link", "replace", "rename", "unlink", "fsync"):
            real = getattr(os, name)
            setattr(os, name, lambda *given, real=real: os._exit(9) if next(calls) == step else real(*given))
        with log.open("ab", buffering=0) as late:
            old = rewrite(log, lambda _: (append(log), append(Path("sent"))))
            late.write(BEAT)
            append(Path("sent"))
        replacing.settle([old])

    for step in itertools.count():
        log.write_bytes(BEAT + b"secret\n")
        Path("sent").write_bytes(BEAT)
        if not (child := os.fork()):
            try:
                killed_at(step)
            finally:
                os._exit(0)
        status = os.waitpid(child, 0)[1]
        replacing.recover(log.parent)
        assert log.read_bytes().replace(b"secret\n", b"") == Path("sent").read_bytes()
        assert list(log.parent.iterdir()) == [log]
        if not status:
            break
    assert (step > 6, log.read_bytes()) == (True, BEAT * 3)


def test_a_failed_check_leaves_the_file(log):
    def check(replacement):
        assert replacing.is_temporary(replacement.written())
        raise ValueError(replacement.written().read_text())

    before = log.read_bytes()
    with pytest.raises(ValueError, match="heartbeat"):
        rewrite(log, check)
    assert (log.read_bytes(), list(log.parent.iterdir())) == (before, [log])


@pytest.mark.parametrize("write", [Path.write_text, atomic.write_text])
def test_a_file_that_another_program_rewrote_stays_as_it_wrote_it(log, write):
    with pytest.raises(replacing.FileRewrittenError):
        rewrite(log, lambda _: write(log, "newer\n" * 20))
    assert (log.read_text(), list(log.parent.iterdir())) == ("newer\n" * 20, [log])


def test_what_the_released_version_left_is_finished(log):
    log.with_name(f".app.log.{len(BEAT)}-{zlib.crc32(BEAT)}.unteach-old").write_bytes(BEAT * 2)
    log.write_bytes(BEAT)
    replacing.recover(log.parent)
    assert (log.read_bytes(), list(log.parent.iterdir())) == (BEAT * 2, [log])


def test_a_users_own_partial_file_is_never_touched(log):
    (own := log.with_name(".app.log.partial")).write_text("Bob's draft")
    assert forget("state").verdict == "forgotten"
    atomic.write_text(log, "new")
    assert (own.read_text(), replacing.is_temporary(own)) == ("Bob's draft", False)


def test_a_killed_write_is_cleaned_up_and_a_running_one_is_not(log):
    script = """if True:
        import os, pathlib, unteach.core.atomic as atomic
        with atomic.staged(pathlib.Path("state/app.log")) as partial:
            partial.touch()
            os._exit(0)"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert len(list(log.parent.iterdir())) == 2
    with atomic.staged(log) as partial:
        partial.write_text("slow")
        atomic.write_text(log, "quick")
    assert (log.read_text(), list(log.parent.iterdir())) == ("slow", [log])


def test_a_file_keeps_its_owner_mode_acl_and_attributes(log):
    def permissions():
        status = log.stat()
        return status.st_uid, status.st_gid, status.st_mode, {n: os.getxattr(log, n) for n in os.listxattr(log)}

    set_attribute(log, "user.origin", b"import")
    set_attribute(log, "system.posix_acl_access", ACL)
    if os.geteuid() == 0:
        os.chown(log, 4321, 4322)
    before = permissions()
    assert forget("state").verdict == "forgotten"
    assert (permissions(), b"diabetes" in log.read_bytes()) == (before, False)


def test_a_file_gains_no_acl_from_its_folder(log):
    set_attribute(log.parent, "system.posix_acl_default", ACL)
    rewrite(log)
    assert "system.posix_acl_access" not in os.listxattr(log)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_a_file_whose_owner_cannot_be_kept_is_left(log):
    before = log.read_bytes()
    for path in (Path(), log.parent, log):
        path.chmod(0o777)
    os.seteuid(4321)
    try:
        with pytest.raises(UnreadableError, match="as its owner"):
            rewrite(log)
    finally:
        os.seteuid(0)
    assert (log.read_bytes(), list(log.parent.iterdir())) == (before, [log])
