"""Losses on one completed example. A user's own has the same signature."""

from emjax.learners.methods.gradient import Loss, joint_log_loss, log_loss
from emjax.learners.methods.latent_svm import hinge, perceptron
from emjax.learners.steps import Completed

__all__ = ["Completed", "Loss", "hinge", "joint_log_loss", "log_loss", "perceptron"]
