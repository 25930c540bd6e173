"""Tiny random checkpoints, laid out as transformers saves each family.

With transformers installed, `python tests/pretrained/tiny.py` prints the outputs that the tests expect.
"""

import json
import string
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy

FAMILIES = ("bert", "distilbert", "roberta", "xlm-roberta")
WIDTH, INNER, HEADS, DEPTH, POSITIONS = 16, 24, 2, 2, 18
TWINS = {"the": "qo", "old": "zu", "dog": "xi", "sees": "wa"}  # in BERT, each pair shares one row of the table
WORDS = ["a", "red", "cat", "yak", "runs", *TWINS, *TWINS.values()]
SENTENCE = ["the", "cats", "ran"]
REAL = "sentence-transformers/all-MiniLM-L6-v2"
BERT_PARTS = [
    *(f"attention.{name}" for name in ("self.query", "self.key", "self.value", "output.dense", "output.LayerNorm")),
    *("intermediate.dense", "output.dense", "output.LayerNorm"),
]
DISTILBERT_PARTS = [
    *(f"attention.{name}_lin" for name in ("q", "k", "v", "out")),
    *("sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
]


def tokenizer(family):
    """Its pieces, and its JSON: WordPiece, byte-level BPE or a unigram model."""
    letters, marks = list(string.ascii_lowercase), ["<s>", "<pad>", "</s>", "<unk>"]
    own = {"post_processor": {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]}}
    own["post_processor"] |= {"trim_offsets": False, "add_prefix_space": False}
    if family == "roberta":
        pieces = [*marks, *letters, "Ġ", "Ġt", "Ġc", "at"]
        model = {"type": "BPE", "vocab": numbered(pieces), "merges": ["Ġ t", "Ġ c", "a t"]}
        own["pre_tokenizer"] = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    elif family == "xlm-roberta":
        pieces = [*marks, *letters, "▁", "▁the", "▁cat"]
        model = {"type": "Unigram", "unk_id": 3, "vocab": [[piece, -1.0] for piece in pieces]}
        own["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    else:
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS, *letters[1:], *(f"##{letter}" for letter in letters)]
        model = {"type": "WordPiece", "vocab": numbered(pieces), "unk_token": "[UNK]"}
        model |= {"continuing_subword_prefix": "##", "max_input_chars_per_word": 1000}
        own = {"post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]}}
        own["pre_tokenizer"] = {"type": "BertPreTokenizer"}
    cut = {"max_length": 4, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}  # which must be ignored
    return pieces, {"version": "1.0", "added_tokens": [], "truncation": cut, "model": model, **own}


def numbered(pieces):
    return {piece: number for number, piece in enumerate(pieces)}


def checkpoint(folder, family="bert", seed=0, **settings):
    random, (pieces, description) = np.random.RandomState(seed), tokenizer(family)
    prefix = family.removeprefix("xlm-")
    config = {"model_type": family, "vocab_size": len(pieces), "max_position_embeddings": POSITIONS}
    tables = {"word": len(pieces), "position": POSITIONS, "token_type": 2}
    if family == "distilbert":
        config |= {"dim": WIDTH, "hidden_dim": INNER, "n_heads": HEADS, "n_layers": DEPTH}
        layer, parts = "transformer.layer", DISTILBERT_PARTS
        del tables["token_type"]
    else:
        config |= {"hidden_size": WIDTH, "intermediate_size": INNER, "num_attention_heads": HEADS}
        config |= {"num_hidden_layers": DEPTH, "layer_norm_eps": 0.01}
        layer, parts = "encoder.layer", BERT_PARTS

    weights = {
        f"embeddings.{name}_embeddings.weight": random.randn(rows, WIDTH) * (1 if name == "word" else 0.2)
        for name, rows in tables.items()
    }
    if family == "bert":
        table, row = weights["embeddings.word_embeddings.weight"], numbered(pieces)
        table[[row[twin] for twin in TWINS.values()]] = table[[row[word] for word in TWINS]]
    shapes = [*[(WIDTH, WIDTH)] * 4, (WIDTH,), (INNER, WIDTH), (WIDTH, INNER), (WIDTH,)]
    named = {f"{layer}.{n}.{part}": shape for n in range(DEPTH) for part, shape in zip(parts, shapes, strict=True)}
    for name, shape in {"embeddings.LayerNorm": (WIDTH,), **named}.items():
        weight, bias = ("gamma", "beta") if family == "bert" and len(shape) == 1 else ("weight", "bias")
        weights[f"{name}.{weight}"] = (len(shape) == 1) + 0.2 * random.randn(*shape)
        weights[f"{name}.{bias}"] = 0.1 * random.randn(shape[0])

    folder.mkdir(parents=True, exist_ok=True)
    tensors = {f"{prefix}.{name}": array.astype(np.float32) for name, array in weights.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config | settings))
    (folder / "tokenizer.json").write_text(json.dumps(description))
    return folder


def summary(vectors):
    """One number for each word, which depends on every dimension."""
    return (vectors @ np.cos(np.arange(vectors.shape[1]))).tolist()


if __name__ == "__main__":
    import transformers

    for name in (*FAMILIES, REAL):
        with tempfile.TemporaryDirectory() as scratch:
            source = name if name == REAL else checkpoint(Path(scratch), name)
            splitter = transformers.PreTrainedTokenizerFast.from_pretrained(source)
            inputs = splitter(" " + " ".join(SENTENCE), return_tensors="pt")
            hidden = transformers.AutoModel.from_pretrained(source)(inputs.input_ids).last_hidden_state[0]
        owners = np.array(inputs.word_ids())
        means = [hidden.detach().numpy()[owners == word].mean(0) for word in range(len(SENTENCE))]
        print(f'"{name}": {np.round(summary(np.array(means)), 5).tolist()},')
