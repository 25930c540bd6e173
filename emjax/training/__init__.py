"""`fit`, its loop, and its checkpoints."""

from emjax.training.fitting import fit, fit_each

__all__ = ["fit", "fit_each"]
