"""The pure functions that cut a text down for recall: its gist, its chunks and its terms."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_memory._recall.chunks import chunks
from pi_memory._recall.gist import gist
from pi_memory._recall.tokens import tokens


@pytest.mark.parametrize(
    "text", ["a" * 200_000, "设" * 100_000, "/a" * 100_000, "error: 错\n" * 9, "\n" * 999]
)
def test_the_gist_is_bounded(text):
    assert len(gist(text).encode()) <= 710


def test_the_gist_keeps_the_ask_and_the_error_but_no_time_stamp():
    lines = [f"2026-01-02T03:04:05Z INFO request {n} served" for n in range(200)]
    kept = gist(
        "\n".join(["any idea?", *lines[:90], "03:04:06 FATAL disk quota exceeded", *lines[90:], "help"])
    )
    assert kept.startswith("any idea?") and kept.endswith("help")
    assert "FATAL disk quota exceeded" in kept and "03:04" not in kept and kept.count("served") <= 1


@pytest.mark.slow
@given(st.text("ab 中。.\n", max_size=700), st.integers(128, 300))
def test_chunks_keep_every_character_within_the_limit(text, limit):
    pieces = chunks(text, limit)
    assert max(map(len, pieces)) <= limit and "".join("".join(pieces).split()) == "".join(text.split())
    assert chunks(text, 0) == [text]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("deploying", "Deploys"),
        ("getUserName", "user_name"),
        ("PostgreSQL", "postgresql"),
        ("src/auth/login.ts", "login"),
        ("café", "CAFE"),
        ("ＮＡＳ", "放在NAS上"),
        ("设备清单", "清单在哪"),
    ],
)
def test_forms_of_a_word_share_a_term(one, other):
    assert set(tokens(one)) & set(tokens(other))


def test_stop_words_and_pieces_of_a_hash_are_no_terms():
    assert tokens("What is it that we don't do? 我们的是什么") == []
    assert tokens("9fceb02d0ae598e9") == ["9fceb02d0ae598e9"]
