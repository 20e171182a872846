"""Programs that were written against a release keep working."""

from support.surface import pinned, surface


def test_nothing_that_was_released_has_gone():
    assert sorted(pinned() - surface()) == []


def test_what_is_new_is_pinned():
    assert sorted(surface() - pinned()) == [], "if these are to be public, run: python tests/support/surface.py"
