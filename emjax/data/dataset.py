"""Examples with any mix of supervision."""

import copy
import gc
import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from emjax import display
from emjax.data import intake, observations
from emjax.data.column import Column
from emjax.data.intake import Dictionary
from emjax.data.labels import Evidence, Label, as_json, in_order, is_known, mentioned
from emjax.data.observations import Kind, Observations
from emjax.data.votes import Votes, members
from emjax.data.words import apparent_tokenizer, are_texts
from emjax.errors import InputError

OWN_RULES = ("kinds", "rule", "implied")  # the example columns that hold rules; an implied one is paired with its cause


class Dataset:
    """Sequences of tokens or numbers, and whatever is known of their labels.

    Args:
        examples: a list of sequences. A token is a string, a number, a vector, or a list or dict of features; None,
            or a masked entry of an array, is a missing observation. One array is one sequence, or several with
            `lengths`; an array [examples, steps, dimensions] is several.
        labels: shaped like `examples`, with None for an example that has none. A token's label is a name or an id;
            None, "_" or -1 if unknown; a set of possible labels; or a dict of probabilities.
        lengths: the lengths of the sequences that one array holds end to end.
        weights: how many times each example counts.
        dictionary: the labels that each listed word may take. Other words are free.
        votes: for each example, a dict from each source (a heuristic or a worker) to its vote on every token: a label,
            a set of labels or None. An empty dict says that all were silent, and None that none was asked.
        kinds: for each example, exactly the labels or span types that occur in it, `O` aside; or None.
        example_labels: for each example a label from a correlated task, or None. The `indirect` argument of `fit` says
            what it implies.
        rules: for each example a rule of its own, or None.
        covariates: for each example an array [steps] or [steps, columns] without gaps, or one array for all the
            tokens. A data frame names its columns. An HMM's emission, transitions and start can depend on them.

    >>> data = Dataset([["the", "dog", "runs"], ["a", "run"]], labels=[["D", None, {"N", "V"}], None])
    >>> data
    Dataset(2 examples, 5 tokens of which 2 have labels, labels: D N V)
    >>> data.labels(), data[1:].tokens()
    ([['D', None, ['N', 'V']], [None, None]], [['a', 'run']])
    """

    offsets: np.ndarray  # example i is tokens offsets[i] to offsets[i + 1]
    observations: Observations
    annotations: Column
    weights: np.ndarray
    dictionary: dict[str, frozenset[Label]] | None
    votes: Votes | None
    covariates: np.ndarray | None = None  # [tokens, columns]
    covariate_names: list[str] | None = None
    column: str | None = None  # the field of a CoNLL-U file that the labels came from
    reading: dict[str, Any] | None = None  # the options of `read` that take the same from another file
    token_columns: dict[str, Column]  # further facts about each token, such as the tags that a parser reads
    example_columns: dict[str, Column]  # and about each example; "file" and "line" say where it came from

    def __init__(
        self,
        examples: Any,
        labels: Any = None,
        *,
        lengths: Sequence[int] | np.ndarray | None = None,
        weights: Sequence[float] | np.ndarray | None = None,
        dictionary: Dictionary | None = None,
        votes: Sequence[Mapping[str, Sequence[Any]] | None] | None = None,
        kinds: Sequence[Collection[Label] | None] | None = None,
        example_labels: Sequence[Any] | None = None,
        rules: Sequence[Any] | None = None,
        covariates: Any = None,
        token_columns: Mapping[str, Column] | None = None,
        example_columns: Mapping[str, Column] | None = None,
    ) -> None:
        self.token_columns, self.example_columns = dict(token_columns or {}), dict(example_columns or {})
        intake.take_examples(self, examples, labels, lengths)
        self.weights = intake.checked_weights(self, weights)
        for name, values in {"kinds": kinds, "example_label": example_labels, "rule": rules}.items():
            if values is not None and any(value is not None for value in values):
                self.example_columns[name] = intake.checked_example_column(self, name, values)
        self.dictionary = intake.checked_dictionary(dictionary)
        self.votes = intake.checked_votes(self, votes)
        if covariates is not None:
            self.covariates, self.covariate_names = intake.checked_covariates(self, covariates)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, chosen: slice | Sequence[int] | np.ndarray) -> "Dataset":
        """Some of the examples. Errors still give their original numbers."""
        numbers = np.atleast_1d(np.arange(len(self))[chosen])
        numbered = {"number": Column(list(range(len(self))), np.arange(len(self)))} | self.example_columns
        tokens, offsets = members(self.offsets, numbers)[1], intake.offsets_of(self.lengths[numbers])
        return self.replace(example_columns=numbered).regrouped(tokens, offsets, numbers)

    def __add__(self, other: "Dataset") -> "Dataset":
        """The examples of both."""
        return Dataset.concatenate([self, other])

    @staticmethod
    def concatenate(parts: Sequence["Dataset"]) -> "Dataset":
        """The examples of all the parts. Named columns of numbers are put in the order of the first."""
        parts = [part for part in parts if len(part)] or parts[:1] or [Dataset([])]
        if len(parts) == 1:
            return parts[0]
        reading = {name: value for part in parts[::-1] for name, value in (part.reading or {}).items()}
        for part in parts:
            if extra := (part.feature_names or [])[len(reading.get("features", ())) :]:
                cause = f"has {len(extra)} more column(s) of numbers than the first table"
                raise InputError(f"{part.where(0)}: {cause}; list those to use with --features")
        if "tokenize" in reading:
            for tokenize in {part.tokenize for part in parts if "tokenize" not in (part.reading or {})}:
                for part in parts:
                    part.warn_unless_cut(tokenize, "the other examples")
        parts = [part.with_features(reading.get("features")) for part in parts]
        dictionaries = [part.dictionary for part in parts if part.dictionary]
        if any(dictionary != dictionaries[0] for dictionary in dictionaries[1:]):
            raise InputError("the data sets have different dictionaries")
        is_voted = any(part.votes is not None for part in parts)
        own = [(part.covariate_values, part.covariate_names, part.where(0)) for part in parts]
        covariates, names = intake.joined_covariates(own)
        return parts[0].replace(
            covariates=covariates if covariates.shape[1] else None,
            covariate_names=names,
            offsets=intake.offsets_of(np.concatenate([part.lengths for part in parts])),
            observations=observations.concatenate([p.observations for p in parts], lambda part: parts[part].where(0)),
            annotations=Column.concatenate([part.annotations for part in parts]),
            weights=np.concatenate([part.weights for part in parts]),
            dictionary=dictionaries[0] if dictionaries else None,
            votes=Votes.concatenate([part.cast_votes for part in parts]) if is_voted else None,
            reading=reading or None,
            token_columns=_joined([(part.token_columns, part.token_count) for part in parts]),
            example_columns=_joined([(part.example_columns, len(part)) for part in parts]),
        )

    def __repr__(self) -> str:
        names = display.listed(map(str, self.label_names), len(self.label_names), " ")
        tokens = f"{display.counted(self.token_count, 'token')} of which {self.annotated.sum():,} have labels"
        if votes := self.votes:
            tokens += f", {display.counted(len(votes), 'vote')} from {display.counted(len(votes.sources), 'source')}"
        tokens += f", features: {display.brief(self.feature_names)}" if self.feature_names else ""
        if self.covariates is not None:
            tokens += f", covariates: {display.brief(self.covariate_names or self.covariates.shape[1])}"
        return f"Dataset({display.counted(len(self), 'example')}, {tokens}" + (f", labels: {names})" if names else ")")

    def _repr_html_(self) -> str:
        rows = []
        for number, length in enumerate(self.lengths[:5].tolist()):
            shown = slice(self.offsets[number], self.offsets[number] + min(length, display.SHOWN_ITEMS))
            tokens = (t if isinstance(t, str) else display.brief(t) for t in self.observations[shown].tolist())
            labels = map(as_json, self.annotations[shown].tolist())
            texts = (t[:80] if label is None else f"{t[:80]}/{label}" for t, label in zip(tokens, labels, strict=True))
            rows.append((str(number), display.listed(texts, length, " ")))
        return display.html_table((), rows, caption=repr(self), numeric=False)

    @property
    def lengths(self) -> np.ndarray:
        """The number of tokens in each example."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def token_count(self) -> int:
        """The number of tokens in all examples."""
        return int(self.offsets[-1])

    @property
    def token_weights(self) -> np.ndarray:
        """For each token, the weight of its example."""
        return np.repeat(self.weights, self.lengths)

    @property
    def kind(self) -> Kind:
        """What the tokens are: "words", "features" or "numbers"."""
        return observations.kind_of(self.observations)

    @property
    def feature_names(self) -> list[str] | None:
        """The name of each dimension, for numbers that came from a table."""
        return (self.reading or {}).get("features") if self.kind == "numbers" else None

    @property
    def covariate_values(self) -> np.ndarray:
        """The covariates [tokens, columns], in the same form whether or not there are any."""
        return np.zeros((self.token_count, 0)) if self.covariates is None else self.covariates

    @property
    def tokenize(self) -> str:
        """The value of `emjax.read`'s option that cuts raw text into tokens like these."""
        return (self.reading or {}).get("tokenize") or self._apparent_cut()

    @property
    def are_texts(self) -> bool:
        """Whether every example is one token, and those mostly hold several words."""
        return self.kind == "words" and self.lengths.max(initial=0) == 1 and are_texts(self.words())

    @property
    def annotated(self) -> np.ndarray:
        """For each token, whether anything is said of its label, the dictionary aside."""
        return self.annotations.given

    @property
    def known(self) -> np.ndarray:
        """For each token, whether it has exactly one label."""
        return self.annotations.array(is_known, bool)

    @property
    def has_labels(self) -> np.ndarray:
        """For each example, whether any of its tokens is annotated."""
        return self.per_example(self.annotated) > 0

    @property
    def is_plain(self) -> np.ndarray:
        """For each example, whether it has no label, no vote and no rule of its own."""
        supervised = self.per_example(self.annotated | self.cast_votes.polled) > 0
        for name in self.example_columns.keys() & OWN_RULES:
            column = self.example_columns[name]
            rules = column.map(lambda pair: pair and pair[1]) if name == "implied" else column
            supervised |= rules.array(lambda given: given not in (None, ()), bool)
        return ~supervised

    @property
    def cast_votes(self) -> Votes:
        """The votes, in the same form whether or not there are any."""
        return Votes.none(self.token_count) if self.votes is None else self.votes

    @property
    def label_names(self) -> list[Label]:
        """Every label that the annotations, the dictionary or the votes mention."""
        sources = chain(self.annotations.values, set((self.dictionary or {}).values()), self.cast_votes.label.values)
        return in_order(chain.from_iterable(map(mentioned, sources)))

    def tokens(self) -> list[Any]:
        """The observations of each example."""
        return self.split(self.observations.tolist() if isinstance(self.observations, Column) else self.observations)

    def labels(self) -> list[list[Any]]:
        """The labels of each example: a name, a list of names, a dict of probabilities or None for each token."""
        return self.split(Column(list(map(as_json, self.annotations.values)), self.annotations.ids).tolist())

    def words(self) -> Column:
        """The tokens, for a model of text."""
        if not isinstance(self.observations, Column) or self.kind != "words":
            raise InputError(f"{self.where(0)}: expected words, but the tokens are {self.kind}")
        return self.observations

    def numbers(self) -> np.ndarray:
        """The tokens as numbers [tokens, dimensions], with NaN where missing."""
        values = observations.as_numbers(self.observations, self.where_token)
        return values.reshape(len(values), math.prod(values.shape[1:]))

    def split(self, flat: Any) -> list[Any]:
        """Cut a list or array with an entry for each token into one for each example."""
        collecting = gc.isenabled()
        gc.disable()  # so many new lists would set off full collections, which take ten times as long as the cutting
        try:
            return [flat[start:end] for start, end in pairwise(self.offsets.tolist())]
        finally:
            if collecting:
                gc.enable()

    def per_example(self, flat: np.ndarray) -> np.ndarray:
        """Sum an array with an entry for each token over each example."""
        return np.bincount(np.repeat(np.arange(len(self)), self.lengths), flat, len(self))

    def replace(self, **changes: Any) -> "Dataset":
        """A copy with some attributes changed. They are not checked."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def regrouped(self, tokens: np.ndarray, offsets: np.ndarray, origins: np.ndarray) -> "Dataset":
        """These tokens, cut at the offsets. Each new example has the weight and the facts of one of the `origins`."""
        return self.replace(
            offsets=offsets,
            observations=self.observations[tokens],
            annotations=self.annotations[tokens],
            weights=self.weights[origins],
            votes=None if self.votes is None else self.votes.at(tokens),
            covariates=None if self.covariates is None else self.covariates[tokens],
            token_columns={name: column[tokens] for name, column in self.token_columns.items()},
            example_columns={name: column[origins] for name, column in self.example_columns.items()},
        )

    def with_labels(self, labels: Any) -> "Dataset":
        """The same examples with other labels, or with none."""
        return self.replace(annotations=intake.checked_annotations(self, intake.flat_labels(self, labels)))

    def with_features(self, names: Sequence[str] | None) -> "Dataset":
        """The same examples with these columns of their table, in this order. Unnamed numbers stay as they are."""
        if names is None or (own := self.feature_names) is None or own == list(names):
            return self
        values = self.numbers()[:, intake.column_places(own, names, self.where(0))]
        return self.replace(observations=values, reading=(self.reading or {}) | {"features": list(names)})

    def with_covariates(self, covariates: Any) -> "Dataset":
        """The same examples with other covariates, or with none."""
        values, names = (None, None) if covariates is None else intake.checked_covariates(self, covariates)
        return self.replace(covariates=values, covariate_names=names)

    def with_dictionary(self, dictionary: Dictionary | None) -> "Dataset":
        """The same examples with another dictionary, or with none."""
        return self.replace(dictionary=intake.checked_dictionary(dictionary))

    def with_votes(self, votes: Sequence[Mapping[str, Sequence[Any]] | None] | Votes | None) -> "Dataset":
        """The same examples with other votes, or with none."""
        return self.replace(votes=intake.checked_votes(self, votes))

    def evidence(self, labels: Sequence[Label]) -> Evidence:
        """The annotations and the dictionary together, over these labels."""
        if not self.dictionary:
            return Evidence.of(self.annotations.map(lambda given: (given, None)), labels, self.where_token)
        return Evidence.of(self.annotations.zip(self.words().map(self.dictionary.get)), labels, self.where_token)

    def warn_unless_cut(self, tokenize: str, others: str) -> None:
        """Warn if this is raw text that was cut in the default way, though `others` were cut in another."""
        is_default = (self.reading or {}).get("tokenize") == "words"
        if is_default and tokenize != "words" and self._apparent_cut() != tokenize:
            cause = f"{self.where(0)}: the text is cut into words and punctuation, unlike {others}"
            warnings.warn(f"{cause}; read it with the option tokenize set to {tokenize!r}", stacklevel=3)

    def _apparent_cut(self) -> str:
        if self.are_texts:
            return "none"
        return apparent_tokenizer(self.words()) if self.kind == "words" else "words"

    def where(self, example: int) -> str:
        """An example's place, for an error message."""
        found = {
            name: column.values[column.ids[example]] for name, column in self.example_columns.items() if len(column)
        }
        if found.get("line") is not None:
            return f"{found['file']}, example at line {found['line']}"
        if found.get("item") is not None:
            return (f"{found['file']}, " if found.get("file") else "") + f"item {found['item']!r}"
        return f"example {example if found.get('number') is None else found['number']}"

    def where_token(self, token: int) -> str:
        """A token's place, for an error message. Files count from 1, and Python lists from 0."""
        example = int(np.searchsorted(self.offsets, token, side="right")) - 1
        place = self.where(example)
        place += f", token {token - self.offsets[example] + (not place.startswith('example '))}"
        words = getattr(self, "observations", None)
        word = words.values[words.ids[token]] if isinstance(words, Column) else None
        return f"{place} ({word[:40]!r})" if isinstance(word, str) else place


def _joined(parts: list[tuple[dict[str, Column], int]]) -> dict[str, Column]:
    """Named columns end to end, from each part's columns and length."""
    names = dict.fromkeys(name for columns, _ in parts for name in columns)
    return {name: Column.concatenate([own.get(name) or Column.full(size) for own, size in parts]) for name in names}
