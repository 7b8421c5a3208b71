"""Every event that the chain writer accepts can be read back."""

from contextlib import closing

import msgspec
import pytest

from harness.ledger import chain
from harness.ledger.run_events import Acted, CallEnded, Decided, RunEnded, RunEvent, Turn, Usage

LIMIT = 2**17


@pytest.fixture
def through_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(chain, "MAX_LINE_BYTES", LIMIT)

    def write_and_read(event):
        with closing(chain.ChainWriter(tmp_path / "lines")) as writer:
            writer.append(event)
        return list(chain.ChainReader(tmp_path, "lines", msgspec.json.Decoder(RunEvent)))[-1]

    return write_and_read


@pytest.mark.parametrize("letter", ["x", "é", "\0", "\udc80"])
def test_too_long_a_text_is_cut_with_a_note_and_the_counts_are_kept(through_a_file, letter):
    usage = Usage(input=7, output=3)
    read = through_a_file(CallEnded(call=1, seconds=1, usage=usage, reply=Turn(text=letter * LIMIT)))
    assert read.usage == usage and read.reply.text.endswith(" characters left out]")


def test_too_long_a_list_is_cut(through_a_file):
    read = through_a_file(Acted(action="changed", workspace="main", paths=["file"] * LIMIT))
    assert set(read.paths) == {"file"}


def test_a_line_is_cut_only_past_the_limit(through_a_file, tmp_path):
    through_a_file(Decided(kind="k", choice=""))
    room = LIMIT - (tmp_path / "lines").stat().st_size
    for length, whole in ((room, True), (room + 1, False)):
        (tmp_path / "lines").unlink()
        assert (through_a_file(Decided(kind="k", choice="x" * length)).choice == "x" * length) == whole


def test_a_patch_is_never_cut(through_a_file, tmp_path):
    with pytest.raises(OSError, match="longer than"):
        through_a_file(RunEnded(outcome="delivered", wall_seconds=1, patch=b"x" * LIMIT))
    assert (tmp_path / "lines").read_bytes() == b""
