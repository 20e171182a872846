"""A file is read by its content, whatever its name, and loses only the subject's records."""

import codecs
import email
import email.policy
import json
from email.message import EmailMessage
from pathlib import Path

import pytest
from reportlab.pdfgen.canvas import Canvas

import unteach
from support.erasing import (
    BY_NAME,
    assert_forgotten,
    assert_gone_or_open,
    assert_open,
    create,
    erase,
    guarded,
    json_lines,
    rows,
    write,
)
from support.stacks.cast import NAME, NEIGHBOUR, STRANGER, USER
from support.stores import left_in

HER_LINE = f"{NAME} asked about narcolepsy"
WORK = [f"job {number} finished in {number * 7} ms" for number in range(40)]
# The lines before hers, and the lines after it.
LOGS = {
    "after a dash": (["loaded plugins:", "- billing", *WORK[:20]], WORK[20:]),
    "after a number": (["startup order:", "1. billing", *WORK[:20]], WORK[20:]),
    "after an open code fence": (["the model said:", "```python", *WORK[:20]], WORK[20:]),
    "after an html tag": (["the upstream said:", "<div>", *WORK[:20]], WORK[20:]),
    "before a closing rule": (WORK[:20], [*WORK[20:], "====="]),
}
STAMPS = {"ids": "c9e1{:04x}-77b2-4d0a-8e35-5f6a1b2c3d4e ", "email addresses": "agent{}@example.org: "}


def log_lines(shape):
    """All the lines, and those that are not hers."""
    before, after = LOGS.get(shape, (WORK[:20], WORK[20:]))
    stamp = STAMPS.get(shape, "")
    lines = [stamp.format(number) + line for number, line in enumerate([*before, HER_LINE, *after])]
    return "\n".join(lines) + "\n", [line for line in lines if HER_LINE not in line]


def assert_only_her_line_changed(text, others):
    assert "Tolvane" not in text and "narcolepsy" not in text
    assert [line for line in text.splitlines() if line in others] == others
    assert len(text.splitlines()) <= len(others) + 1


@pytest.mark.parametrize("name", ["agent.log", "output.txt", "output"])
@pytest.mark.parametrize("shape", [*LOGS, *STAMPS])
def test_a_log_that_looks_like_markdown_loses_one_line(shape, name):
    text, others = log_lines(shape)
    file = write(name, text)
    report = erase(BY_NAME)
    assert_only_her_line_changed(file.read_text(), others)
    assert_forgotten(report, "Tolvane")


@pytest.mark.parametrize("shape", [*LOGS, *STAMPS])
def test_a_log_in_a_cell_loses_one_line(shape):
    text, others = log_lines(shape)
    create(f"CREATE TABLE jobs (id INTEGER PRIMARY KEY, output TEXT); INSERT INTO jobs VALUES (1, '{text}')")
    report = erase(BY_NAME)
    ((_, output),) = rows("jobs")
    assert_only_her_line_changed(output, others)
    assert_forgotten(report, "Tolvane")


@pytest.mark.parametrize("shape", [*LOGS, *STAMPS])
def test_the_guard_hides_one_line_of_a_log(shape):
    text, others = log_lines(shape)
    assert_only_her_line_changed(guarded(text), others)


NOTES = [{"note": "The ferry is late."}, {"note": HER_LINE}, {"note": "Order more twine."}]


def test_a_json_list_on_one_line_loses_one_item_wherever_it_is():
    file = write("notes", json.dumps(NOTES))
    create(f"CREATE TABLE kv (id INTEGER PRIMARY KEY, value TEXT); INSERT INTO kv VALUES (1, '{json.dumps(NOTES)}')")
    report = erase(BY_NAME)
    assert json.loads(file.read_text()) == [NOTES[0], NOTES[2]]
    assert [json.loads(value) for _, value in rows("kv")] == [[NOTES[0], NOTES[2]]]
    assert_forgotten(report, "Tolvane", "narcolepsy")


def test_the_guard_hides_one_item_of_a_json_list_on_one_line():
    seen = guarded(json.dumps(NOTES))
    assert "narcolepsy" not in seen
    assert [item for item in json.loads(seen) if item in NOTES] == [NOTES[0], NOTES[2]]


# A longer id that begins with hers is another user's.
OWNED = [
    (NEIGHBOUR, "restores harpsichords"),
    (USER, "has narcolepsy"),
    (f"{USER}7", "collects stamps"),
    (USER, "lives at 12 Cobbler Row"),
    (STRANGER, "rows on Sundays"),
]
OTHERS = [(user, text) for user, text in OWNED if user != USER]
HER_TEXTS = ("narcolepsy", "Cobbler Row")


def table(separator, ending="\n"):
    return lambda records: "".join(f"{text}{separator}{user}{ending}" for user, text in [("user_id", "text"), *records])


def objects(**options):
    return lambda records: "".join(json.dumps({"user_id": u, "text": t}, **options) + "\n" for u, t in records)


def fields(template):
    return lambda records: "".join(template.format(*record) + "\n" for record in records)


LAYOUTS = {
    "comma and space": ("memories.csv", table(", ")),
    "bars": ("memories.csv", table("|")),
    "semicolons and CRLF": ("memories.csv", table(";", "\r\n")),
    "tabs in a text file": ("memories.txt", table("\t")),
    "JSON Lines as a log": ("memories.log", objects()),
    "JSON Lines as text": ("memories.txt", objects()),
    "JSON Lines, rotated": ("memories.jsonl.2026-11-30", objects()),
    "JSON Lines, pretty-printed": ("memories.jsonl", objects(indent=2)),
    "fields in a log": ("agent.log", fields('2026-11-30 09:14:02 INFO saved user_id={} text="{}"')),
    "quoted fields in a log": ("agent.log", fields('level=info user_id="{}" msg="{}"')),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_users_records_go_and_the_rest_stays_byte_for_byte(layout):
    name, render = LAYOUTS[layout]
    file = write(name, render(OWNED))
    report = erase()
    assert file.read_bytes() == render(OTHERS).encode()
    assert_forgotten(report, *HER_TEXTS)


@pytest.mark.parametrize("indent", [None, 2])
def test_json_with_no_extension_loses_the_users_records(indent):
    def render(records):
        return json.dumps([{"user_id": user, "text": text} for user, text in records], indent=indent)

    file = write("memories", render(OWNED))
    report = erase()
    assert file.read_text() == render(OTHERS)
    assert_forgotten(report, *HER_TEXTS)


@pytest.mark.parametrize("at", [1, 2], ids=["before her line", "before another's"])
def test_json_lines_joined_from_two_files_have_a_byte_order_mark_in_the_middle(at):
    file = write("memories.jsonl", objects()(OWNED[:at]) + "\ufeff" + objects()(OWNED[at:]))
    report = erase()
    assert file.read_bytes().replace(codecs.BOM_UTF8, b"") == objects()(OTHERS).encode()
    assert_forgotten(report, *HER_TEXTS)


@pytest.mark.parametrize("at", [2, len(OWNED)], ids=["in the middle", "at the end"])
def test_another_users_torn_line_stays_and_does_not_shield_her_records(at):
    torn = f'{{"user_id": "{STRANGER}", "text": "has a boat cal\n'
    file = write("memories.jsonl", objects()(OWNED[:at]) + torn + objects()(OWNED[at:]))
    report = erase()
    head, tail = ([record for record in part if record in OTHERS] for part in (OWNED[:at], OWNED[at:]))
    assert file.read_text() == objects()(head) + torn + objects()(tail)
    assert_gone_or_open(report, left_in("state", *HER_TEXTS))


def test_her_own_torn_line_goes_or_is_open():
    file = write("memories.jsonl", objects()(OWNED) + f'{{"user_id": "{USER}", "text": "takes modafinil ev')
    report = erase()
    assert file.read_text().startswith(objects()(OTHERS))
    assert not left_in("state", *HER_TEXTS)
    assert_gone_or_open(report, left_in("state", "modafinil"))


# A name, the line before hers, what hers says of her, and the line after.
CODE_PAGES = {
    "cp1250": ("Łucja Żółtańska", "Sklep będzie zamknięty w środę.", "ma narkolepsję.", "Zamówić więcej sznurka."),
    "cp1251": ("Дарья Жилина", "Магазин закрыт в среду.", "больна нарколепсией.", "Заказать ещё бечёвки."),
    "cp1254": ("Ayşe Dağdeviren", "Dükkân çarşamba günü boş.", "narkolepsi geçirdi.", "Biraz daha ip sipariş et."),
    "mac_roman": ("Zoé Lefèbvre", "La boutique est fermée à midi.", "a été opérée.", "Commander du fil ciré."),
}


@pytest.mark.parametrize("repeats", [1, 30], ids=["short", "long"])
@pytest.mark.parametrize("encoding", CODE_PAGES)
def test_a_name_in_an_old_code_page_goes_or_is_open(encoding, repeats):
    name, first, fact, last = CODE_PAGES[encoding]
    head, hers, tail = (f"{line}\n".encode(encoding) for line in (first, f"{name} {fact}", last))
    file = write("notes.txt", head * repeats + hers + tail * repeats)
    report = erase(unteach.Subject(name))
    assert file.read_bytes() in (head * repeats + tail * repeats, head * repeats + hers + tail * repeats)
    assert_gone_or_open(report, hers in file.read_bytes())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_unicode_file_keeps_its_encoding_and_its_byte_order_mark(encoding):
    file = write("notes.txt", f"\ufeffThe café is shut.\r\n{NAME} has narcolepsy.\r\nOrder twine.\r\n".encode(encoding))
    report = erase(BY_NAME)
    assert file.read_bytes() == "\ufeffThe café is shut.\r\nOrder twine.\r\n".encode(encoding)
    assert_forgotten(report, NAME.encode(encoding))


@pytest.mark.parametrize("name", ["minutes.pdf", "minutes.txt", "minutes"])
def test_a_pdf_whose_text_is_packed_is_an_open_item_whatever_its_name(name):
    Path("state").mkdir()
    canvas = Canvas(f"state/{name}")
    for line, text in enumerate([HER_LINE, *WORK]):
        canvas.drawString(40, 800 - 15 * line, text)
    canvas.save()
    before = Path("state", name).read_bytes()
    assert b"ASCII85Decode" in before and b"Tolvane" not in before
    report = erase(BY_NAME)
    assert Path("state", name).read_bytes() == before
    assert_open(report)


def test_an_unread_file_gives_exit_code_3_on_every_run(cli):
    write("memories.jsonl", json_lines({"user_id": USER, "text": "has narcolepsy"}))
    canvas = Canvas("state/scan.pdf")
    canvas.drawString(40, 800, HER_LINE)
    canvas.save()
    for _ in range(2):
        result = cli("forget", "subject", NAME, "--user-id", USER, "--memory", "state", "--yes")
        assert result.exit_code == 3, result.output
    assert not left_in("state", "narcolepsy")


def mail(sender, body, encoding):
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = sender, "desk@example.org", "About the order"
    message.set_content(body, cte=encoding)
    return message.as_bytes()


def body_of(file):
    return email.message_from_bytes(file.read_bytes(), policy=email.policy.default).get_content()


@pytest.mark.parametrize("name", ["0001.eml", "cur/1764494042.M1P7.desk"])
def test_a_mention_in_a_base64_mail_goes_or_is_open(name):
    body = f"I restore harpsichords.\n\n{NAME} has shingles.\n"
    file = write(name, mail("Dacian Orrell <dacian@example.org>", body, "base64"))
    report = erase(BY_NAME)
    assert "I restore harpsichords." in body_of(file)
    assert_gone_or_open(report, "shingles" in body_of(file) or "Tolvane" in body_of(file))


@pytest.mark.parametrize("encoding", ["7bit", "quoted-printable", "base64"])
def test_a_mail_that_she_sent_goes_whole(encoding):
    write("0001.eml", mail(f"{NAME} <mt1984@example.org>", "I was diagnosed with narcolepsy.\n", encoding))
    his = mail("Dacian Orrell <dacian@example.org>", "I restore harpsichords.\n", encoding)
    kept = write("0002.eml", his)
    report = erase(BY_NAME)
    assert list(Path("state").iterdir()) == [kept] and kept.read_bytes() == his
    assert_forgotten(report, "Tolvane")


@pytest.mark.parametrize("absolute", [False, True])
def test_a_symbolic_link_named_after_her_marks_the_file_that_it_points_to(absolute):
    target, kept = write("files/f-0192.txt", "Has narcolepsy.\n"), write("files/f-0193.txt", "Rows on Sundays.\n")
    link = Path("state/marit-tolvane.txt")
    link.symlink_to(target.absolute() if absolute else "files/f-0192.txt")
    report = erase(BY_NAME)
    assert kept.read_text() == "Rows on Sundays.\n"
    assert_gone_or_open(report, link.is_symlink() or left_in("state", "narcolepsy"))
