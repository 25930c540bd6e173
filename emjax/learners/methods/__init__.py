"""One file for each method: its equation, its E-step, then its M-step. `emjax.learners` pairs the steps."""
