"""The rule language, and inference under rules. Use it as `from emjax import constraints as C`."""

from emjax.constraints.arc_rules import arc, arc_share, universal_arcs, universal_rules
from emjax.constraints.compiled import CompiledRules, ExampleRules, compile_per_example, compile_rules, constrain
from emjax.constraints.completions import beam_search, integer_program, linear
from emjax.constraints.constrained import ConstrainedChain, ConstrainedScores, Precision, PrunedWarning
from emjax.constraints.diagnostics import Report, conflicting_rules, estimate_penalties, report
from emjax.constraints.label_rules import (
    bio,
    changes_after,
    contains,
    count,
    ends_with,
    kinds,
    run_length,
    single_run,
    starts_with,
    token,
)
from emjax.constraints.regular_rules import automaton, pattern
from emjax.constraints.rules import (
    Constraint,
    Expectation,
    Rule,
    SoftRule,
    expect,
    holds,
    implies,
    share,
    shares,
    soft,
    violations,
)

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
    "shares",
    "single_run",
    "soft",
    "starts_with",
    "token",
    "universal_arcs",
    "universal_rules",
    "violations",
]
