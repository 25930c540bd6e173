"""What validation on the user's own labels showed."""

from collections.abc import Sequence
from typing import NamedTuple

from emjax import display


class Trial(NamedTuple):
    """One way of training, and its score on labels that it had not seen."""

    name: str  # a name that begins with "+" adds that source to the last trial that was kept
    score: float
    kept: bool


class Assessment(NamedTuple):
    """What each source of supervision was worth, and the score to expect on new data like the labelled data."""

    measure: str  # "accuracy" or "span F1"
    expected: float
    error: float  # the standard error of `expected`
    tokens: int  # how many labels were held out
    trials: Sequence[Trial]

    def __repr__(self) -> str:
        lines, best = [f"{self.measure} on {display.counted(self.tokens, 'held-out label')}:"], None
        width = max(len(trial.name) for trial in self.trials)
        for name, score, kept in self.trials:
            gain = "" if best is None else f"  {100 * (score - best):+5.1f}"
            lines.append(f"  {name:{width}}  {100 * score:5.1f}{gain}{'' if kept else '  not used'}")
            best = score if kept else best
        lines.append(f"expected {self.measure} on new data: {100 * self.expected:.1f} +/- {100 * self.error:.1f}")
        return "\n".join(lines)
