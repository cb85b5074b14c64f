"""The plain baseline for recall: textbook BM25. It shares no code with the product, so it never moves."""

import math
import re
from collections import Counter, defaultdict

import Stemmer

K1, B = 1.2, 0.75
_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_RUNS = re.compile(rf"([{_CJK}]+)|([^\W_{_CJK}]+)")
_CAMEL_CASE_JOINT = re.compile(r"(?<=[a-z])(?=[A-Z])")
_STOP_WORD_TEXT = """
a an the this that these those such i me my we us our you your he him his she her it its they them their s t
am is are was were be been do does did have has had can could will would should what which who when where why
how and or but if so then than no not there as at by for from in into of on to with about
"""
_STOP_WORDS = frozenset(_STOP_WORD_TEXT.split())
_STEMMER = Stemmer.Stemmer("english")


def terms_of(text):
    """Stemmed words less the stop words, with identifiers in parts, and pairs of CJK characters."""
    terms = []
    for cjk, word in _RUNS.findall(_CAMEL_CASE_JOINT.sub(" ", text).casefold()):
        if cjk:
            terms += [cjk[start : start + 2] for start in range(max(len(cjk) - 1, 1))]
        elif word not in _STOP_WORDS:
            terms.append(_STEMMER.stemWord(word))
    return terms


class Bm25:
    """A ranker over the texts of a {key: text} mapping."""

    def __init__(self, texts):
        self._counts_by_term = defaultdict(dict)
        self._lengths = {}
        for key, text in texts.items():
            terms = terms_of(text)
            self._lengths[key] = len(terms)
            for term, count in Counter(terms).items():
                self._counts_by_term[term][key] = count
        self._mean_length = sum(self._lengths.values()) / max(len(texts), 1)

    def best(self, query, limit):
        """The keys of the best texts that share a term with the query, best first."""
        scores = Counter()
        for term in dict.fromkeys(terms_of(query)):
            counts = self._counts_by_term.get(term, {})
            rarity = math.log(1 + (len(self._lengths) - len(counts) + 0.5) / (len(counts) + 0.5))
            for key, count in counts.items():
                length_penalty = 1 - B + B * self._lengths[key] / self._mean_length
                scores[key] += rarity * count * (K1 + 1) / (count + K1 * length_penalty)
        return [key for key, _ in scores.most_common(limit)]
