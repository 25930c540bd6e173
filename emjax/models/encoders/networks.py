"""The flax modules behind `WordsAndCharacters` and `WordsAndTags`. They are apart so that flax is imported late."""

from functools import partial

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

Dense = partial(nn.Dense, precision="highest")


class Tagger(nn.Module):
    words: int
    letters: int
    width: int
    layers: int
    dropout: float

    @nn.compact
    def __call__(self, tokens: tuple[Array, Array], mask: Array, train: bool) -> Array:
        word_ids, letter_ids = tokens
        dropout = nn.Dropout(self.dropout, deterministic=not train)
        spelling = _convolve(nn.Embed(self.letters, 16)(letter_ids), self.width // 2).max(-2)
        hidden = Dense(self.width)(jnp.concatenate([nn.Embed(self.words, self.width // 2)(word_ids), spelling], -1))
        for _ in range(self.layers):
            hidden += _convolve(dropout(nn.LayerNorm()(hidden)) * mask[:, None], self.width)
        return dropout(hidden)


def _convolve(steps: Array, width: int) -> Array:
    """Over three neighbours, as a matrix product: on a CPU that has a much faster gradient than XLA's convolution."""
    padded = jnp.pad(steps, [(0, 0)] * (steps.ndim - 2) + [(1, 1), (0, 0)])
    return nn.relu(Dense(width)(jnp.concatenate([padded[..., :-2, :], steps, padded[..., 2:, :]], -1)))


class SentenceReader(nn.Module):
    words: int
    tags: int
    width: int
    layers: int
    dropout: float

    @nn.compact
    def __call__(self, tokens: tuple[Array, Array], length: Array, train: bool) -> Array:
        word_ids, tag_ids = tokens
        dropout, embed = nn.Dropout(self.dropout, deterministic=not train), nn.initializers.normal
        words = nn.Embed(self.words, self.width // 2, embedding_init=embed(0.1))(word_ids)
        hidden = jnp.concatenate([words, nn.Embed(self.tags, self.width // 2, embedding_init=embed(1.0))(tag_ids)], -1)
        for _ in range(self.layers):
            forward, backward = (nn.RNN(nn.OptimizedLSTMCell(self.width)) for _ in range(2))
            with jax.default_matmul_precision("highest"):  # the cell takes no precision of its own
                hidden = jnp.asarray(
                    nn.Bidirectional(forward, backward)(dropout(hidden), seq_lengths=jnp.asarray(length))
                )
        return dropout(nn.LayerNorm()(hidden))
