"""Ready-made heuristics. They are saved with a model as data."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

from emjax.data.formats import PathLike, read_dictionary
from emjax.data.labels import annotation, mentioned
from emjax.data.tokenisation import LETTER, WORD, token_pattern
from emjax.errors import InputError
from emjax.module import Module, static

Span = tuple[int, int, Any]
LEADING_FLAGS = re.compile(r"\A(?:\(\?[a-zA-Z]+\))+")
# Tokenisers put spaces around punctuation and before "n't", so only those between two words come from the text.
TOKENISERS_SPACE = re.compile(rf"(?<!{LETTER}) | (?!{LETTER})| (?=n['\u2019]t\b)")


class Matcher(Module):
    """A heuristic that searches the text.

    Args:
        name: the source's name.
        spans: whether a match is a span, which covers whole tokens. If not, each token that a match touches gets the
            plain label, as suits an item that is a whole text. By default `fit` decides from the data.
    """

    name: str = static()
    _: KW_ONLY
    ignore_case: bool = static(default=False)
    spans: bool | None = static(default=None)

    def __call__(self, tokens: Sequence[str | None]) -> list[Any]:
        spans = len(tokens) != 1 if self.spans is None else self.spans
        found = self.find([token or "" for token in tokens], spans)
        if spans:
            return list(found)
        votes: list[set] = [set() for _ in tokens]
        for start, end, label in found:
            for vote in votes[start:end]:
                vote.update(mentioned(label))
        return votes

    def find(self, tokens: list[str], whole_tokens: bool) -> Iterator[Span]:
        """The matches (start, end, label), in tokens."""
        raise NotImplementedError


class Regex(Matcher):
    r"""Votes `label` where a regular expression matches the tokens, joined by single spaces.

    >>> Regex("doses", r"\d+ mg", "Dose")(["take", "20", "mg"])
    [(1, 3, 'Dose')]
    """

    pattern: str = static()
    label: Any = static()

    def __post_init__(self) -> None:
        try:
            re.compile(self.pattern + "")
            object.__setattr__(self, "label", annotation(self.label))
        except (re.error, TypeError, ValueError) as error:
            raise InputError(f"heuristic {self.name!r} needs a pattern, as a string, and a label: {error}") from None

    def find(self, tokens: list[str], whole_tokens: bool) -> Iterator[Span]:
        starts = list(accumulate((len(token) + 1 for token in tokens), initial=0))
        for match in self._compiled[whole_tokens].finditer(" ".join(tokens)):
            first, last = bisect_right(starts, match.start()) - 1, bisect_left(starts, match.end())
            if not whole_tokens:
                yield first, max(last, first + 1), self.label
            elif match.group() and starts[first] == match.start() and starts[last] == match.end() + 1:
                yield first, last, self.label

    @cached_property
    def _compiled(self) -> tuple[re.Pattern, re.Pattern]:
        """The pattern as it is, and bound to the edges of tokens so that it backtracks to them."""
        plain = re.compile(self.pattern, re.IGNORECASE if self.ignore_case else 0)
        body = LEADING_FLAGS.sub("", self.pattern) + ("\n" if plain.flags & re.VERBOSE else "")
        return plain, re.compile(rf"(?<!\S)(?:{body})(?!\S)", plain.flags)


class Gazetteer(Matcher):
    """Votes for listed phrases, the leftmost and longest first. One that has several labels votes for the set.

    A phrase has its spaces between words where the text has them. Those around punctuation play no part, so the phrases
    need not be tokenised as the text is. Nor does any, in an example whose tokens are all single characters.

    Args:
        entries: each label's phrases.

    >>> Gazetteer("drugs", {"Chemical": ["beta-blocker", "beta"]})(["a", "beta", "-", "blocker"])
    [(1, 4, 'Chemical')]
    """

    entries: Any

    def __post_init__(self) -> None:
        try:
            entries = {str(label): _strings(phrases) for label, phrases in self.entries.items()}
        except (AttributeError, TypeError):
            raise InputError(f"gazetteer {self.name!r} needs a dict from each label to a list of strings") from None
        object.__setattr__(self, "entries", entries)

    @classmethod
    def read(cls, path: PathLike, name: str | None = None, *, encoding: str = "utf-8", **options: Any) -> Self:
        """From a file with a phrase, a tab and a label on each line. By default it is named after the file."""
        entries = defaultdict(list)
        for phrase, labels in read_dictionary(path, encoding=encoding, phrases=True).items():
            for label in labels:
                entries[label].append(phrase)
        return cls(name or Path(path).stem, entries, **options)

    def find(self, tokens: list[str], whole_tokens: bool) -> Iterator[Span]:
        spaced = not all(len(token) < 2 or token_pattern("characters").fullmatch(token) for token in tokens)
        automaton, labels = self._spaced_automaton if spaced else self._unspaced_automaton
        text, starts, ends = "", {}, {}
        for position, token in enumerate(tokens):
            for unit in [token] if whole_tokens else WORD.findall(token):
                if key := self._key(unit, spaced):
                    joint = f"{text[-1:]} {key}"
                    text += " " if spaced and not TOKENISERS_SPACE.match(joint, len(text[-1:])) else ""
                    starts[len(text)] = position
                    text += key
                    ends[len(text)] = position + 1
        matches = automaton.find_matches_as_indexes(text, overlapping=True)
        free = 0
        for entry, start, end in sorted(matches, key=lambda match: (match[1], -match[2])):
            if start >= free and start in starts and end in ends:
                free = end
                yield starts[start], ends[end], labels[entry]

    def _key(self, text: str, spaced: bool) -> str:
        words = (text.casefold() if self.ignore_case else text).split()
        key = TOKENISERS_SPACE.sub("", " ".join(words)) if spaced and len(words) > 1 else "".join(words)
        return key.encode(errors="replace").decode()  # half a surrogate pair is not valid UTF-8

    @cached_property
    def _spaced_automaton(self) -> tuple[Any, list[Any]]:
        return self._automaton(spaced=True)

    @cached_property
    def _unspaced_automaton(self) -> tuple[Any, list[Any]]:
        return self._automaton(spaced=False)

    def _automaton(self, spaced: bool) -> tuple[Any, list[Any]]:
        """The automaton (Aho and Corasick 1975), and the vote of each of its patterns."""
        from ahocorasick_rs import AhoCorasick, Implementation

        votes: dict[str, Any] = {}
        for label, phrases in self.entries.items():
            for key in filter(None, (self._key(phrase, spaced) for phrase in phrases)):
                votes[key] = annotation({*mentioned(votes[key]), label}) if key in votes else label
        automaton = AhoCorasick(votes, implementation=Implementation.ContiguousNFA, store_patterns=False)
        return automaton, list(votes.values())


def _strings(phrases: Any) -> list[str]:
    if isinstance(phrases, str):
        raise TypeError("one string is no list of phrases")
    return list(map(str.strip, phrases))
