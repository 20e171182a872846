"""Text is read and rewritten in its own encoding, and a wrong guess never hides a name."""

import random
from array import array
from pathlib import Path

import msgpack
import pytest

import unteach
from support.stores import forget
from unteach.channels.memory.store_scan import StoreScan
from unteach.channels.memory.stores.raw import search_bytes
from unteach.core.encoding import WIDE, codec_of
from unteach.core.errors import UnreadableError
from unteach.values.blobs import decode
from unteach.values.search import SubjectSearch

PEOPLE = [
    ("cp1252", "Ilse Müller", "Søren préfère le café."),
    ("cp1250", "Łukasz Wiśniewski", "Żaneta lubi herbatę."),
    ("cp1251", "Иван Петров", "Ольга любит чай."),
    ("cp1253", "Νίκος Παππάς", "Θέλει τσάι."),
    ("cp1254", "Ayşe Yılmaz", "Barış çay içiyor."),  # noqa: RUF001
    ("mac_roman", "Ilse Müller", "Jörg trinkt Tee."),
    ("cp932", "山田太郎", "花子はお茶が好きです。"),
    *((codec, name, "Bob likes tea.") for codec in WIDE for name in ("Ilse Müller", "Иван Петров", "Carl Ott")),
]


@pytest.mark.parametrize(
    "text",
    [
        *("é", "Zoë", "Café – 5 €", "José Muñoz;Málaga", "Åsa Öberg", "“it’s”", "a,b\r\n1,£5\r\n", "Straße"),  # noqa: RUF001
        *("São João não", "naïve façade à l'été", "Søren, Ærø", "½ °C ± 3 µm", "ÉCOLE;ÉTÉ", "Þórður Guðjónsson"),
    ],
)
@pytest.mark.parametrize("times", [1, 300])
def test_what_excel_saves_is_windows_1252(text, times):
    assert codec_of("\r\n".join([f"{text};item {n}" if n else text for n in range(times)]).encode("cp1252")) == "cp1252"


@pytest.mark.parametrize(
    ("codec", "text"),
    [
        ("cp1251", "Ольга живёт в Москве и любит чай.\n"),
        ("cp1250", "Żaneta mieszka w Łodzi i już piątą godzinę pije gorącą herbatę.\n"),
        ("cp932", "花子は東京に住んでいます。お茶が好きです。\n"),
        *((codec, f"{mark}Zoë likes 🍵, и чай.\n") for codec in ("utf-8", *WIDE) for mark in ("", "\ufeff")),
    ],
)
def test_a_sample_may_end_anywhere(codec, text):
    raw = (text * 30).encode(codec)
    assert {codec_of(raw), *(codec_of(raw[:-cut], is_sample=True) for cut in range(1, 40))} == {codec}


def test_messagepack_vectors_and_noise_are_not_text():
    rng = random.Random(0)
    for value in ({"name": "Ilse Muller"}, ["Ilse Muller", 0], "Ilse Muller has tea", "x y " * 40):
        assert decode(msgpack.packb(value)).value == value
    for size in [4, 8, 16, 384] * 50:
        assert decode(array("f", [rng.gauss(0, 1) for _ in range(size)]).tobytes()).value is None
    for size in [128, 1_000] * 100:
        with pytest.raises(UnreadableError):
            decode(b"\xc1" + rng.randbytes(size))


@pytest.mark.parametrize(("codec", "name", "other"), PEOPLE)
def test_a_file_is_edited_in_its_own_encoding(codec, name, other):
    Path("notes.txt").write_bytes(f"{other}\n\n{name}: diabetes.\n\n{other}\n".encode(codec))
    assert forget("notes.txt", subject=unteach.Subject(name)).verdict == "forgotten"
    assert Path("notes.txt").read_bytes() == f"{other}\n\n{other}\n".encode(codec)


@pytest.mark.parametrize(("codec", "name", "other"), PEOPLE)
@pytest.mark.parametrize("size", [7, 1_000])
def test_the_search_of_the_bytes_needs_no_guess(codec, name, other, size):
    def found(text):
        raw, survey = b"\x01" + text.encode(codec), StoreScan("files")
        chunks = [raw[at : at + size] for at in range(0, len(raw), size)]
        search_bytes(SubjectSearch([unteach.Subject(name)]), [("file", chunks)], survey)
        return survey.counts["residue"]

    assert (found(f"{other * 60} {name} {other * 60}"), found(f" {name}"), found(other * 60)) == (1, 1, 0)
