"""What the benchmarks' figures rest on: the baseline's ranking, and that a late reply is never scored."""

import itertools
import signal
import threading

import pytest

from product import LATE_SECONDS, BenchmarkError, LateReply, repeat_if_late, scratch_product
from scoring.bm25 import Bm25, terms_of

from support import ROOT


def test_the_baselines_terms_are_stems_parts_of_identifiers_and_cjk_pairs():
    assert terms_of("Why do the retries use maxDelay? 用缓存层") == [
        *("retri", "use", "max", "delay"),
        *("用缓", "缓存", "存层"),
    ]


def test_the_baseline_prefers_rare_terms_then_short_texts():
    ranker = Bm25({"long": "cache disk pool", "short": "cache disk", "rare": "redis port", "other": "tabs"})
    assert ranker.best("redis cache", 5) == ["rare", "short", "long"]
    assert ranker.best("redis cache", 1) == ["rare"]
    assert Bm25({}).best("redis", 3) == []


@pytest.mark.slow
def test_a_reply_is_asked_for_again_when_the_sidecar_stalls():
    attempts = []
    with scratch_product(ROOT, embedder="hash") as product, product.sidecar() as sidecar:

        def ask_after_a_stall(attempt):
            attempts.append(attempt)
            if attempt == 0:
                sidecar.process.send_signal(signal.SIGSTOP)
                threading.Timer(2 * LATE_SECONDS, sidecar.process.send_signal, [signal.SIGCONT]).start()
            return sidecar.ask_in_time("ping")

        assert repeat_if_late(ask_after_a_stall)["type"] == "pong"
    assert len(attempts) > 1


def test_replies_that_are_always_late_give_no_score():
    attempts = itertools.count()

    def always_late(_):
        raise LateReply(f"attempt {next(attempts)}")

    with pytest.raises(BenchmarkError, match="late in 5 attempts"):
        repeat_if_late(always_late)
    assert next(attempts) == 5
