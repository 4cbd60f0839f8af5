"""No log is too strange for `explain`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rkpatch
from rkpatch_build import all_diagnoses
from support import EXAMPLES

KNOWN = st.sampled_from([line for item in all_diagnoses(rkpatch.Registry()) for line in item.examples])
ODD = st.sampled_from([*"\n\r \t\0\x1b\x85{}'\"\\\u0663\u00b2", "0", "0x", "9" * 5000, "&#", "&#x", "[1m", "Error: "])


@st.composite
def damaged(draw):
    """A known line in which some spans give way to nothing, to odd text, or to the end of another line."""
    line = draw(KNOWN)
    for _ in range(draw(st.integers(0, 4))):
        start = draw(st.integers(0, len(line)))
        end = start + draw(st.sampled_from([0, 0, 1, 3, 1000]))
        piece = draw(st.just("") | ODD | st.text(max_size=3) | KNOWN.map(lambda other: other[len(other) // 2 :]))
        line = line[:start] + piece + line[end:]
    return line


LOGS = {
    "bytes": st.binary(max_size=300),
    "damaged": st.lists(damaged(), min_size=1, max_size=4).map(lambda lines: "\n".join(lines).encode()),
    "shuffled": st.lists(KNOWN.flatmap(lambda line: st.sampled_from(line.split())) | ODD, max_size=60).map(
        lambda words: " ".join(words).encode()
    ),
}


@pytest.mark.parametrize("kind", LOGS)
@given(data=st.data())
def test_any_log_is_explained_or_called_unknown(kind, data, cli, tmp_path):
    (tmp_path / "log").write_bytes(data.draw(LOGS[kind]))
    outcome = cli("explain", "log", "--model", EXAMPLES / "tiny.onnxtxt", *data.draw(st.sampled_from([[], ["--json"]])))
    assert (outcome.status in (0, 1) and outcome.out and not outcome.err) or "The log is empty" in outcome.err
