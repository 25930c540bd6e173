"""What the guidelines of Universal Dependencies say about heads in any language."""

from functools import reduce
from operator import or_

from emjax.constraints.expectations import expect
from emjax.constraints.parsing_rules import ROOT, arc, arc_share
from emjax.constraints.rules import Constraint, Rule, implies, soft

NOMINALS = ("NOUN", "PROPN")
FUNCTION_WORDS = ("ADP", "AUX", "CCONJ", "DET", "PART", "PUNCT", "SCONJ")
UNIVERSAL_TAGS = (*NOMINALS, *FUNCTION_WORDS, "ADJ", "ADV", "INTJ", "NUM", "PRON", "SYM", "VERB", "X")
USUAL_DEPENDENTS = {
    (ROOT,): ("VERB",),
    ("VERB",): (*NOMINALS, "PRON", "VERB", "ADV", "AUX", "PART", "SCONJ", "CCONJ", "PUNCT"),
    NOMINALS: (*NOMINALS, "ADJ", "DET", "NUM", "ADP", "CCONJ"),
    ("ADJ",): ("ADV",),
}


def universal_arcs() -> Rule:
    """The usual pairs of head and dependent: the idea of Naseem et al. (2010), with content words as the heads."""
    return reduce(or_, (arc(heads, dependents) for heads, dependents in USUAL_DEPENDENTS.items()))


def universal_rules() -> list[Constraint]:
    """Rules from which to learn a parser with no trees. Only the one on conjunctions says anything about word order."""
    return [
        expect(arc_share(universal_arcs()), at_least=0.8),
        soft(universal_arcs(), 1),  # an expectation shapes only training
        soft(~arc(head=FUNCTION_WORDS), 5),
        soft(~arc(head=("ADV", "NUM", "PRON")), 2),
        soft(implies(arc(dependent=("ADP", "DET")), arc(head=(*NOMINALS, "NUM", "PRON"))), 2),
        soft(implies(arc(dependent="CCONJ"), arc(direction="left")), 2),
        soft(arc(max_length=3), 0.5),  # the valence model knows nothing of distance
        soft(implies(arc(dependent=("ADJ", "ADP", "ADV", "AUX", "DET", "NUM", "PART")), arc(max_length=3)), 1),
    ]
