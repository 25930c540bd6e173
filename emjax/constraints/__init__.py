"""The rule language, and inference on chains under rules. Use it as `from emjax import constraints as C`."""

from emjax.constraints.compiled import CompiledRules, compile_rules, constrain
from emjax.constraints.completions import beam_search, integer_program, linear
from emjax.constraints.constrained import ConstrainedChain, ConstrainedScores, Precision, PrunedWarning
from emjax.constraints.counting_rules import contains, count, kinds, run_length, single_run
from emjax.constraints.diagnostics import Report, conflicting_rules, estimate_penalties, report
from emjax.constraints.expectations import Expectation, expect, holds, share, violations
from emjax.constraints.local_rules import bio, changes_after, ends_with, starts_with, token
from emjax.constraints.parsing_rules import arc, arc_share
from emjax.constraints.per_example import ExampleRules, compile_per_example
from emjax.constraints.regular_rules import automaton, pattern
from emjax.constraints.rules import Constraint, Rule, SoftRule, implies, soft
from emjax.constraints.universal_parsing_rules import universal_arcs, universal_rules

__all__ = [
    "CompiledRules",
    "ConstrainedChain",
    "ConstrainedScores",
    "Constraint",
    "ExampleRules",
    "Expectation",
    "Precision",
    "PrunedWarning",
    "Report",
    "Rule",
    "SoftRule",
    "arc",
    "arc_share",
    "automaton",
    "beam_search",
    "bio",
    "changes_after",
    "compile_per_example",
    "compile_rules",
    "conflicting_rules",
    "constrain",
    "contains",
    "count",
    "ends_with",
    "estimate_penalties",
    "expect",
    "holds",
    "implies",
    "integer_program",
    "kinds",
    "linear",
    "pattern",
    "report",
    "run_length",
    "share",
    "single_run",
    "soft",
    "starts_with",
    "token",
    "universal_arcs",
    "universal_rules",
    "violations",
]
