"""Modules as pytrees."""

import jax

from emjax.module import Module


def test_a_subclass_with_the_same_fields_is_another_kind_of_pytree():
    class Parent(Module):
        value: float = 1.0

    class Child(Parent):
        pass

    assert jax.tree.structure(Parent()) == jax.tree.structure(Parent(2.0))
    assert jax.tree.structure(Parent()) != jax.tree.structure(Child())
