"""Strings, regular expressions, tokens and n-grams."""

import itertools
import sys
from functools import partial

import numpy as np
import pytest

import support
from opdock import errors
from support.peer_nodes import Values, assert_matches_peer, run_node, strings

tokenizes_like_peer = partial(assert_matches_peer, "Tokenizer", domain="com.microsoft", opset=1, pad_value="#")

TEXTS = strings(
    *("".join(letters) for length in range(4) for letters in itertools.product("ab1 ", repeat=length)),
    *("A", "aB", "é", "É", "٣", "a\n", "a\nb", "\v", "a.b", "a{,2}", "]", "-", "😀", "a_b", "aaaab", "λ"),
)
PATTERNS = r"""
    a|ab|ab1 (a|b)*1? a{2} a{1,}b a{0,2}b+? a{,2} (a*)*b (|a)+ .* (?s).* a$\n? (?m)a$\n^b ^a*\z \Aa \w+ \W \d \D+ \s \S*
    a\b.* .\B.* [^a] [a-b1]+ []-] [\d\s]+ [^\W_]+ [[:alpha:]]+ [[:^digit:][:punct:]] \pL+ \p{Lu} \P{L} \p{^Nd} [\pN\pZ]
    (?i)é (?i)[a]b a(?i)b (?i:a)b (?i)[^a] (?i)a(?-i:b) \Qa.b\E a\.b \x61\x{1F600}? \x{1F600} \141 (?P<x>a)(?:b) \v
    \p{Greek} \C\C
"""


@pytest.mark.parametrize("pattern", PATTERNS.split())
def test_patterns_mean_what_they_do_in_re2(pattern):
    proto, feeds = support.node_model("RegexFullMatch", [TEXTS], pattern=pattern)
    want = support.run_peer(proto, feeds)
    assert want[0].any()
    support.assert_same(support.run(proto, feeds), want)


def test_a_pattern_that_would_backtrack_for_ever_finishes():
    assert run_node("RegexFullMatch", [strings("a" * 5000)], pattern="(a+)+b")[0].tolist() == [False]


@pytest.mark.parametrize(
    "pattern", ["(a", "a)", "[a", "*", "a**", r"(a)\1", "(?=a)", "[b-a]", "a{2,1}", "(a{999}){999}", "(" * 5000, "\\"]
)
def test_bad_patterns_are_refused_quietly(pattern, capfd):
    with pytest.raises(errors.InvalidGraph, match="RE2 refuses the pattern"):
        run_node("RegexFullMatch", [TEXTS], pattern=pattern)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("pattern", [b"\xff", r"\p{Klingon}", r"\pL{1000}"], ids=["bytes", "script", "size"])
def test_the_reason_for_refusing_a_pattern_is_given(pattern, capfd):
    with pytest.raises(errors.InvalidGraph, match=r"invalid UTF-8|invalid character class|too large"):
        run_node("RegexFullMatch", [TEXTS], pattern=pattern)
    assert capfd.readouterr() == ("", "")


def test_without_re2_a_pattern_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "re2", None)
    with pytest.raises(errors.EPFail, match="Install google-re2"):
        run_node("RegexFullMatch", [TEXTS], pattern="a")


def test_a_text_may_hold_half_of_a_surrogate_pair():
    assert run_node("RegexFullMatch", [strings("a\ud800")], pattern="a.")[0].tolist() == [True]


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize(
    "options",
    [
        {"tokenexp": "[a-zA-Z0-9_]+", "mincharnum": 2},
        {"tokenexp": r"a|ab|\w", "mincharnum": 1},
        {"tokenexp": r"\b\w\w+\b", "mincharnum": 1},
        {"tokenexp": r"é|\PL+|so|ome", "mincharnum": 2},
        {"tokenexp": ".", "mincharnum": 1},
        {"separators": [" +", r"\.", "b"], "mincharnum": 1},
        {"separators": [" "], "mincharnum": 2},
        {"separators": [""], "mincharnum": 1},
    ],
)
def test_tokenizer(mark, options):
    tokenizes_like_peer([strings(["ab é  c.d", ""], ["x", " some a1b words "])], mark=mark, **options)
    tokenizes_like_peer([strings("")], mark=mark, **options)


def test_a_token_may_start_inside_a_match_that_is_too_short():
    options = {"tokenexp": "éb|bcd|x*", "mincharnum": 3, "mark": 0, "pad_value": ""}
    (y,) = run_node("Tokenizer", [strings("éébcd")], domain="com.microsoft", opset=1, **options)
    assert y.tolist() == [["bcd"]]


def test_a_search_does_not_rescan_a_long_text_from_each_position():
    options = {"tokenexp": "a+b|c", "mincharnum": 1, "mark": 0, "pad_value": ""}
    (y,) = run_node(
        "Tokenizer", [strings("a" * 50_000 + "c" + "a" * 40 + "b")], domain="com.microsoft", opset=1, **options
    )
    assert y.tolist() == [["c", "a" * 40 + "b"]]


@pytest.mark.parametrize("options", [{}, {"maxsplit": 1}, {"delimiter": ","}, {"delimiter": ", ", "maxsplit": 1}])
def test_string_split(options):
    assert_matches_peer("StringSplit", [strings(["", " a  b c "], [",", "a, b,, c"])], outputs=2, **options)


def test_strings_of_rank_0():
    word = np.array("a b", object)
    support.assert_same(run_node("StringConcat", [word, word]), [np.array("a ba b", object)])
    support.assert_same(run_node("StringSplit", [word], outputs=2), [strings("a", "b"), np.int64(2)])


@pytest.mark.parametrize("action", ["NONE", "LOWER", "UPPER"])
@pytest.mark.parametrize("sensitive", [0, 1])
def test_string_normalizer(action, sensitive):
    options = {"case_change_action": action, "is_case_sensitive": sensitive, "stopwords": ["the", "A"], "locale": "C"}
    for words in (strings("The", "the", "a", "Cat"), strings(["the", "A"])):
        assert_matches_peer("StringNormalizer", [words], **options)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "longest", "skips"), [(1, 1, 2), (1, 3, 0), (2, 3, 2), (3, 3, 50)])
@pytest.mark.parametrize("as_text", [False, True])
def test_ngram_counts(mode, shortest, longest, skips, as_text):
    x, pool = Values().rng.integers(5, size=(3, 30)), [0, 3, 1, 2, 2, 1, 1, 1, 1, 2, 3, 0, 0, 1]
    options = {"pool_strings": list(map(str, pool))} if as_text else {"pool_int64s": pool}
    options |= {"ngram_counts": [0, 2, 8], "ngram_indexes": range(7), "weights": Values().floats(7).tolist()}
    options |= {"mode": mode, "min_gram_length": shortest, "max_gram_length": longest, "max_skip_count": skips}
    for tokens in (x, x[0, :2]):
        assert_matches_peer("TfIdfVectorizer", [tokens.astype(str).astype(object) if as_text else tokens], **options)
