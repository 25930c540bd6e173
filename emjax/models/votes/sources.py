"""What can be told of the sources from their votes alone, before any label is inferred."""

import numpy as np
import scipy

from emjax import tuned
from emjax.data.votes import members
from emjax.models.votes.label_matrix import LabelMatrix


def are_rules(matrix: LabelMatrix, polled: int) -> np.ndarray:
    """Whether each source keeps to a few classes, or never says `O`, though a worker with as many votes would not."""
    counts = matrix.counts
    overall, one_sided = counts.sum(0), (counts > 0).mean(1) <= 0.5
    if (outside := matrix.classes.outside) is not None:
        overall[outside] += polled - len(np.unique(matrix.token))
        one_sided |= counts[:, outside] == 0
    elif (unnamed := overall == 0).any():
        overall[unnamed] += (polled - len(np.unique(matrix.token))) / unnamed.sum()
    named = (counts > 0) @ overall / max(overall.sum(), 1)
    choices = scipy.special.comb(len(overall), (counts > 0).sum(1))  # any of these would have looked as odd
    return one_sided & (named ** counts.sum(1) < tuned.RULE_CHANCE / choices)


def first_say(matrix: LabelMatrix, is_rule: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
    """How much each source counts in the vote from which EM starts.

    Where a narrow rule meets a broad one, it is most often the exception to it, so a rule's weight falls with its
    coverage. Gold labels, as the classes that each token is `allowed`, multiply a source's weight by its odds on them.
    """
    cast = matrix.counts.sum(1) + 1
    weight = np.where(is_rule, np.median(cast[is_rule]) / cast, 1) if is_rule.any() else np.ones(len(cast))
    if allowed is None:
        return weight
    judged, right = matrix.amount * ~allowed[matrix.token].all(1), allowed[matrix.token, matrix.voted]
    hits, misses = (np.bincount(matrix.source, judged * outcome, len(weight)) for outcome in (right, ~right))
    return weight * (hits + 1) / (misses + 1)


def shared_weights(matrix: LabelMatrix, polled: int, threshold: float, is_rule: np.ndarray) -> np.ndarray:
    """One unit of weight for each source, which it shares with its near-copies.

    Rules that fire together are copies. Workers may instead be experts, who agree because they are right.
    """
    first, second = _close_pairs(matrix, polled, threshold)
    graph = scipy.sparse.csr_array((np.ones(len(first)), (first, second)), (matrix.sources,) * 2)
    group = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    of_workers = np.setdiff1d(group[first], group[is_rule])
    of_experts = [each for each in of_workers if not _share_mistakes(matrix, group, each)]
    return 1 / (1 + np.bincount(first[~np.isin(group[first], of_experts)], minlength=matrix.sources))


def _close_pairs(matrix: LabelMatrix, polled: int, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """The sources whose agreements, over the geometric mean of their vote counts, reach `threshold`.

    They must also agree well beyond chance (Cohen's kappa), since all agree when one class is nearly everything.
    """
    counts = matrix.counts
    choices, classes = matrix.sparse.sqrt(), len(matrix.classes)
    meetings = (choices.T @ choices).tocoo()
    same = meetings.row % classes == meetings.col % classes
    pairs = (meetings.row[same] // classes, meetings.col[same] // classes)
    agreements = scipy.sparse.csr_array((meetings.data[same], pairs), (matrix.sources,) * 2).tocoo()
    totals = counts.sum(1)
    # The extra vote keeps two workers who met once from being copies.
    most = np.sqrt(totals[agreements.row] * totals[agreements.col]) + 1
    close = (agreements.data >= threshold * most) & (agreements.row != agreements.col)
    first, second, agreed, most = agreements.row[close], agreements.col[close], agreements.data[close], most[close]
    by_chance = (counts[first] * counts[second]).sum(1) / max(polled, 1)
    beyond_chance = agreed - by_chance >= tuned.LEAST_KAPPA * (most - by_chance)
    return first[beyond_chance], second[beyond_chance]


def _share_mistakes(matrix: LabelMatrix, group: np.ndarray, suspect: int) -> bool:
    """Whether a group of sources is wrong together.

    Where it is unanimous and wrong, the other groups dissent together. Where it is right, they dissent independently.
    """
    classes = len(matrix.classes)
    token, entry = members(matrix.offsets, np.unique(matrix.token[group[matrix.source] == suspect]))
    source, voted = matrix.source[entry], matrix.voted[entry]
    own = group[source] == suspect
    tally = np.bincount((token * classes + voted)[own], minlength=(token[-1] + 1) * classes).reshape(-1, classes)
    verdict, unanimous = tally.argmax(1), (tally > 0).sum(1) == 1
    token, source, voted = (each[~own & unanimous[token]] for each in (token, source, voted))

    dissent, situation = voted != verdict[token], np.unique(source * classes + verdict[token], return_inverse=True)[1]
    surprise = dissent - (np.bincount(situation, dissent) / np.bincount(situation))[situation]
    by_group = scipy.sparse.csr_array((surprise, (token, group[source])), (len(tally), len(group)))
    together = by_group.sum(1) ** 2 - by_group.power(2).sum(1)
    evidence, error = together.sum(), np.linalg.norm(together)
    # Sources that never differ need less to convict them, and nothing if there are no others to ask.
    return bool(evidence >= error if unanimous.all() else evidence > tuned.COPY_EVIDENCE * error)
