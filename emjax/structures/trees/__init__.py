"""Exact inference over single-rooted dependency trees."""

from emjax.structures.trees.base import DependencyTree
from emjax.structures.trees.nonprojective import NonProjectiveScores, NonProjectiveTree
from emjax.structures.trees.projective import ProjectiveScores, ProjectiveTree

__all__ = ["DependencyTree", "NonProjectiveScores", "NonProjectiveTree", "ProjectiveScores", "ProjectiveTree"]
