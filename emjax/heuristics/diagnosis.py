"""Why a pattern or a list matches nothing. The cause is found by trying it again with one demand dropped."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from emjax.constraints.rules import Constraint, token_patterns
from emjax.data.dataset import Dataset
from emjax.heuristics.matchers import Matcher, Regex
from emjax.heuristics.tokens import Tokens, examples_of

SEARCHED_EXAMPLES = 5000
ANCHORS = re.compile(r"\A\^|(?<!\\)\$\Z")


def warn_of_idle(heuristics: Mapping[str, Any], constraints: Iterable[Constraint], data: Dataset) -> None:
    """Warn of the heuristics that cast no vote in the data, and of the rules' token patterns that cannot match."""
    silent = sorted(heuristics.keys() - set(data.cast_votes.sources))
    words = [word for word in data.words().values if word] if data.kind == "words" else []
    patterns = [(rule, pattern) for rule in constraints for pattern in token_patterns(rule)]
    unmatched = [(rule, pattern) for rule, pattern in patterns if not any(map(re.compile(pattern).fullmatch, words))]
    examples = [*islice(filter(None, examples_of(data)), SEARCHED_EXAMPLES)] if words and (silent or unmatched) else []
    for name in silent:
        cause = _why_silent(heuristics[name], examples) if isinstance(heuristics[name], Matcher) else None
        warnings.warn(f"{name!r} cast no vote in this data" + (f": {cause}" if cause else ""), stacklevel=3)
    for rule, pattern in unmatched:
        # Without a cause it is a rule for a word that this data happens to lack.
        if cause := _why_no_token(pattern, examples, data.are_texts):
            warnings.warn(f"{rule!r} matches no token: {cause}", stacklevel=3)


def _why_silent(matcher: Matcher, examples: Sequence[Tokens]) -> str | None:
    if isinstance(matcher, Regex):
        if cause := _misspelt(matcher.pattern, examples):
            return cause
        if found := _first(matcher.replace(pattern=ANCHORS.sub("", matcher.pattern)), examples):
            return f"^ and $ are the ends of the whole example; without them it would match {_quoted(found)}"
    if found := _first(matcher.replace(ignore_case=True), examples):
        return f"it would match {_quoted(found)} with ignore_case=True or, for --gazetteer, --ignore-case"
    if found := _first(matcher.replace(spans=False), examples):
        return f"it matches only a part of {_quoted(found)}, and a span covers whole tokens"
    return None


def _why_no_token(pattern: str, examples: Sequence[Tokens], are_texts: bool) -> str | None:
    if cause := _misspelt(pattern, examples):
        return cause
    regex = Regex("", pattern, "match", spans=not are_texts)
    if (found := _first(regex, examples)) and len(found) > 1:
        return f"it sees one token at a time, but its match is cut into {found!r:.80}; a heuristics.Regex sees the text"
    if found:
        return f"it must match the whole of a token, such as {_quoted(found)}"
    if found := _first(regex.replace(ignore_case=True), examples):
        return f"{_quoted(found)} differs in case; begin the pattern with (?i)"
    return None


def _misspelt(pattern: str, examples: Sequence[Tokens]) -> str | None:
    if "\b" in pattern:
        return 'it holds a backspace, which is what \\b means outside a raw string; write r"..."'
    needs_line_break = re.search(r"(?:\n|(?<!\\)\\n)", re.sub(r"\[.*?\]", "", pattern)) and "(?x" not in pattern
    if needs_line_break and not any("\n" in example.text for example in examples):
        return "it has a line break, and no example has one"
    return None


def _first(matcher: Matcher, examples: Sequence[Tokens]) -> Tokens | None:
    """The tokens of the first match."""
    for example in examples:
        for start, end, _ in matcher.find(example, bool(matcher.spans)):
            return Tokens(example[start:end])
    return None


def _quoted(tokens: Tokens) -> str:
    return repr(tokens.text[:60])
