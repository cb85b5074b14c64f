"""The local model and its process, and the hash embedder."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import tokenizers
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pi_memory._embedding import download, local
from pi_memory._embedding.bpe import Tokenizer
from pi_memory._embedding.hashing import HashEmbedder
from pi_memory._embedding.local import LocalEmbedder
from pi_memory._errors import PiMemoryError

from support import DATA

REFERENCE = json.loads((DATA / "embedding-reference.json").read_text("utf-8"))
KILL = getattr(signal, "SIGKILL", signal.SIGTERM)


@pytest.fixture
def own(model):
    """An embedder that has not started, for a test to break."""
    embedder = LocalEmbedder()
    yield embedder
    embedder.close()


@pytest.fixture(scope="module")
def both_tokenizers(model):
    folder = download.model_folder()
    return Tokenizer(folder), tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).compile()


@pytest.mark.slow
@pytest.mark.parametrize("sample", REFERENCE["samples"], ids=lambda sample: str(sample["tokens"]))
def test_the_model_matches_the_reference(model, sample):
    vector, expected = model.submit(sample["text"]).result(), np.array(sample["vector"])
    assert vector @ expected / np.linalg.norm(expected) >= 0.999
    assert np.linalg.norm(vector) == pytest.approx(1, abs=1e-5)


def test_both_lanes_give_one_vector(model):
    texts = ["设备清单放在 NAS", "", "lone \ud800 surrogate", "line\nbreak\u2028\x00"]
    assert np.allclose(model.embed(texts), [model.submit(text).result() for text in texts], atol=1e-5)
    assert model.embed([]).shape == (0, 384)


@pytest.mark.slow
def test_a_text_past_the_models_length_is_cut(model):
    filled, one_short = "word" + " word" * 509, "word" + " word" * 508
    whole, cut, shorter, longer = model.embed([filled, f"{filled} kiln", one_short, f"{one_short} kiln"])
    assert np.array_equal(whole, cut) and not np.array_equal(shorter, longer)


@pytest.mark.slow
@settings(max_examples=200)
@given(st.text(st.sampled_from("aZ9 '\n\r\t_/.^é中の한😀\u0301\u3000ǅ"), max_size=40) | st.text(max_size=20))
@example("".join(map(chr, range(300))) + "a\0b\U00040000\U000fffff\U0010ffff")
@example("It's getHTTPResponse2(x) — we'VE 12345 设备清单\r\n\r\n  ok")
def test_the_tokenizer_agrees_with_the_models_own(both_tokenizers, text):
    ours, theirs = both_tokenizers
    assert list(ours.encode(text)) == list(theirs.encode(text, add_special_tokens=False).ids)


def test_a_prompt_fails_at_once_until_the_model_is_ready(own):
    assert isinstance(own.submit("early").exception(0), PiMemoryError)


@pytest.mark.slow
def test_a_killed_worker_is_replaced(own):
    before, first = own.embed(["kettle"]), own._process
    os.kill(first.pid, KILL)
    assert np.allclose(own.embed(["kettle"]), before)
    assert own._process is not first and own.problem is None


@pytest.mark.slow
def test_a_worker_that_does_not_answer_is_replaced(own, monkeypatch):
    assert own.wait()
    first, unanswered = own._process, own.submit("word " * 500)
    with monkeypatch.context() as patch:
        patch.setattr(local, "_HUNG_SECONDS", 0)
        own.submit("next")
    assert isinstance(unanswered.exception(), PiMemoryError)
    assert own.wait() and own._process is not first


@pytest.mark.slow
def test_the_worker_ends_when_its_parents_pipe_closes(model):
    command = [sys.executable, "-m", "pi_memory._embedding.worker"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        assert json.loads(worker.stdout.readline())["kind"] == "ready"
        worker.stdin.close()
        assert worker.wait(60) == 0


@pytest.mark.slow
def test_closing_ends_the_worker_for_good(own):
    assert own.wait()
    own.close()
    assert own._process.poll() is not None and not own.wait()


@pytest.mark.slow
def test_a_missing_model_says_what_to_do(box):
    box.env |= {"HF_HOME": str(box.home / "empty"), "HF_HUB_OFFLINE": "1"}
    box.cli("remember", "Staging needs the VPN")
    done = box.cli("reindex")
    assert done.returncode == 1 and "pi-memory install" in done.stderr and "words alone" in done.stderr


@pytest.mark.slow
def test_a_damaged_graph_is_built_again(own, home, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    download.graph_path().parent.mkdir(parents=True)
    download.graph_path().write_bytes(b"half a file")
    assert not download.model_missing() and not download.is_prepared()
    sample = REFERENCE["samples"][0]
    assert own.embed([sample["text"]])[0] @ sample["vector"] >= 0.999


def test_hash_vectors_are_near_for_shared_words_in_either_language():
    texts = ["Deploys use blue-green switching", "how do we deploy?", "设备清单放在 NAS", "清单在哪", "?!"]
    vectors = HashEmbedder().embed(texts)
    cosines = vectors @ vectors.T
    assert cosines[0, 1] > 0.15 > abs(cosines[0, 3]) and cosines[2, 3] > 0.15 > abs(cosines[2, 1])
    assert np.allclose(cosines.diagonal(), [1, 1, 1, 1, 0])


def test_hash_vectors_are_the_same_in_every_process():
    code = "from pi_memory._embedding.hashing import *; print(HashEmbedder(16).embed(['one two']).tolist())"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert json.loads(printed) == HashEmbedder(16).embed(["one two"]).tolist()
