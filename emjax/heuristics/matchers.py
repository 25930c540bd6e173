"""Searching the text that an example's tokens were cut from: for a regular expression, or for listed phrases."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, field
from functools import cached_property
from itertools import repeat
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

from emjax.data.formats import read_dictionary
from emjax.data.formats.source import PathLike
from emjax.data.formats.text import CutText, Extent
from emjax.data.labels import annotation, mentioned
from emjax.data.words import LETTER, UNSPACED, WORD, token_pattern
from emjax.errors import InputError
from emjax.module import Module, static

Span = tuple[int, int, Any]

LEADING_FLAGS = re.compile(r"\A(?:\(\?[a-zA-Z]+\))+")
# A space between two tokens that running text would not have.
UNWRITTEN_SPACE = re.compile(
    rf"(?<=[-/@#$£€(\[{{{UNSPACED}]) | (?=[-/@,.;:!?%)\]}}{UNSPACED}]|n?['\u2019]\w)|(?<=\d [:.]) (?=\d)"
)
# Tokenisers put spaces around punctuation and before "n't", so only those between two words come from the text.
TOKENISERS_SPACE = re.compile(rf"(?<!{LETTER}) | (?!{LETTER})| (?=n['\u2019]t\b)")
WORD_EDGE = rf"(?:(?<!{LETTER})|(?!{LETTER}))"
OPENING_MARKS, CLOSING_MARKS = "([\"'\u201c\u2018", ".,;:!?)]\"'\u201d\u2019"  # which cling to a token cut at spaces


class Tokens(list):
    """The list of an example's tokens, with its `text`.

    >>> Tokens(["Dr", ".", "Ng", "(", "555", "-", "0100", ")", "is", "n't", "in"]).text
    "Dr. Ng (555-0100) isn't in"
    """

    def __init__(self, tokens: Iterable[str | None], gaps: Sequence[str | None] = (None,)) -> None:
        super().__init__(tokens)
        self._gaps: Any = gaps

    def copy(self) -> "Tokens":
        return Tokens(self, self._gaps)

    @property
    def text(self) -> str:
        """As it was written. If the example came as tokens, they are joined as punctuation usually has it."""
        return self.written.text

    @property
    def is_raw(self) -> bool:
        return None not in self._gaps

    @cached_property
    def words(self) -> list[str]:
        return [token or "" for token in self]

    @cached_property
    def are_letters(self) -> bool:
        return all(len(word) < 2 or token_pattern("characters").fullmatch(word) for word in self.words)

    @cached_property
    def spaced(self) -> CutText:
        return CutText.joining(self.words, repeat(" "))

    @cached_property
    def written(self) -> CutText:
        if self.is_raw:
            return CutText.joining(self.words, self._gaps[1:])
        if self.are_letters:
            return CutText.joining(self.words, repeat(""))
        closed = {space.start() for space in UNWRITTEN_SPACE.finditer(self.spaced.text)}
        return CutText.joining(self.words, ("" if end in closed else " " for _, end in self.spaced.tokens))


class Matcher(Module):
    """A ready-made heuristic that searches the text. It is saved with a model as data.

    Args:
        name: the source's name.
        spans: whether a match is a span, which covers whole tokens. If not, each token that a match touches gets the
            label without a prefix, as suits an item that is a whole text. By default `fit` decides from the data.
    """

    name: str = static()
    _: KW_ONLY
    ignore_case: bool = static(default=False)
    spans: bool | None = static(default=None)

    def __call__(self, tokens: Sequence[str | None]) -> list[Any]:
        spans = len(tokens) != 1 if self.spans is None else self.spans
        found = self.find(tokens if isinstance(tokens, Tokens) else Tokens(tokens), spans) if len(tokens) else ()
        if spans:
            return list(found)
        votes: list[set] = [set() for _ in tokens]
        for start, end, label in found:
            for vote in votes[start:end]:
                vote.update(mentioned(label))
        return votes

    def find(self, tokens: Tokens, whole_tokens: bool) -> Iterator[Span]:
        """The matches (start, end, label), in tokens."""
        raise NotImplementedError


class Regex(Matcher):
    r"""Votes `label` where a regular expression matches the text as it is written, or its tokens joined by spaces.

    The form in which the example came is searched first, and the other adds any matches that lie elsewhere.

    Args:
        as_written: False searches only the tokens joined by spaces.

    >>> Regex("doses", r"\d+ mg", "Dose")(["take", "20", "mg"])
    [(1, 3, 'Dose')]
    >>> Regex("phones", r"\d{3}-\d{4}", "Phone")(["call", "555", "-", "0100"])
    [(1, 4, 'Phone')]
    """

    pattern: str = static()
    label: Any = static()
    as_written: bool = field(default=True, kw_only=True, metadata={"kind": "static", "earlier": False})

    def __post_init__(self) -> None:
        try:
            re.compile(self.pattern + "")
            object.__setattr__(self, "label", annotation(self.label))
        except (re.error, TypeError, ValueError) as error:
            raise InputError(f"heuristic {self.name!r} needs a pattern, as a string, and a label: {error}") from None

    def find(self, tokens: Tokens, whole_tokens: bool) -> Iterator[Span]:
        anywhere, at_spaces, at_words = self._compiled
        searches = [(tokens.spaced, at_spaces)]
        if self.as_written and (whole_tokens or tokens.text != tokens.spaced.text):
            searches.insert(0 if tokens.is_raw else 1, (tokens.written, anywhere if tokens.are_letters else at_words))
        found: list[Extent] = []
        for cut, bound in searches:
            taken = {token for extent in found for token in range(*extent)}
            matches = (
                _covered(bound, cut)
                if whole_tokens
                else (_touched(cut, *m.span()) for m in anywhere.finditer(cut.text))
            )
            found += [extent for extent in matches if taken.isdisjoint(range(*extent))]
        return ((first, last, self.label) for first, last in sorted(found))

    @cached_property
    def _compiled(self) -> tuple[re.Pattern, re.Pattern, re.Pattern]:
        """The pattern as it is, and bound to spaces and to the edges of words, so that it backtracks to them."""
        anywhere = re.compile(self.pattern, re.IGNORECASE if self.ignore_case else 0)
        body = LEADING_FLAGS.sub("", self.pattern) + ("\n" if anywhere.flags & re.VERBOSE else "")
        at_spaces, at_words = rf"(?<!\S)(?:{body})(?!\S)", f"{WORD_EDGE}(?:{body}){WORD_EDGE}"
        return anywhere, re.compile(at_spaces, anywhere.flags), re.compile(at_words, anywhere.flags)


def _touched(cut: CutText, start: int, end: int) -> Extent:
    """The tokens that some characters lie in. A space goes with the token before it."""
    first = bisect_right(cut.tokens, start, key=itemgetter(0)) - 1
    return first, max(bisect_left(cut.tokens, end, key=itemgetter(0)), first + 1)


def _covered(pattern: re.Pattern, cut: CutText) -> Iterator[Extent]:
    """The matches that leave out nothing of their tokens but outer punctuation."""
    text, position = cut.text, 0
    while position < len(text) and (match := pattern.search(text, position)):
        start, end = match.end() - len(match[0].lstrip()), match.start() + len(match[0].rstrip())
        first, last = _touched(cut, start, end)
        before, after = text[cut.tokens[first][0] : start], text[end : cut.tokens[last - 1][1]]
        if start < end and not before.strip(OPENING_MARKS) and not after.strip(CLOSING_MARKS):
            yield first, last
            position = cut.tokens[last - 1][1]
        else:
            position = match.start() + 1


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

    def find(self, tokens: Tokens, whole_tokens: bool) -> Iterator[Span]:
        spaced = not tokens.are_letters
        automaton, labels = self._spaced_automaton if spaced else self._unspaced_automaton
        text, starts, ends = "", {}, {}
        for position, token in enumerate(tokens.words):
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
        text = text.casefold() if self.ignore_case else text
        if text.isalnum():  # as most tokens are
            return text
        words = text.split()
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
