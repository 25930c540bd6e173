"""Heuristics: functions from an example's tokens to votes.

A heuristic returns None to abstain; a label, or a set of labels, for the whole example; a list with one of those for
each token; or spans (start, end, type), which it may also yield.

>>> import emjax
>>> def titled(tokens):
...     return [(i + 1, i + 2, "PER") for i, token in enumerate(tokens[:-1]) if token == "Dr"]
>>> places = Gazetteer("places", {"LOC": ["New York"]})
>>> data = apply([titled, places], emjax.Dataset([["Dr", "Ng", "left", "New", "York"]]))
>>> list(data.votes.records(data.offsets))
[{'titled': [None, 'B-PER', None, None, None], 'places': [None, None, None, 'B-LOC', 'I-LOC']}]
"""

from emjax.heuristics.matchers import Gazetteer, Regex
from emjax.heuristics.polling import apply

__all__ = ["Gazetteer", "Regex", "apply"]
