"""Programs that sum inside their own loops give on several devices what they give on one."""

import os
import subprocess
import sys

import chex
import jax

import emjax
from emjax import constraints as C
from emjax import learners
from emjax.demo import corpus


def compare_devices():
    data, few = emjax.Dataset(*corpus(40)), jax.local_devices()[:1]
    data, bound = data[:10] + data[10:].with_labels(None), C.expect(C.share("VERB"), at_least=0.4)
    assert jax.local_device_count() == 3
    for model, learner, rules in [
        (emjax.HMM(), learners.posterior_regularization(), [bound]),
        (emjax.HMM(), learners.Learner(lambda structure, key: structure.sample(key)), []),
        (emjax.CRF(), learners.marginal_likelihood(learners.QuasiNewton(steps=2)), []),
    ]:
        one, several = (
            emjax.fit(model, data, learner=learner, constraints=rules, iterations=2, devices=devices)
            for devices in (few, None)
        )
        chex.assert_trees_all_close(several.params, one.params, atol=2e-4)


def test_three_devices():
    """The number of devices is fixed when JAX starts, so this needs a process of its own."""
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    program = f"import {__name__} as test; test.compare_devices()"
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
