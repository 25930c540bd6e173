"""Frozen transformers of the BERT family, from a folder or the Hugging Face hub. Only JSON and safetensors are read."""

import hashlib
import json
import math
import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import jax
import jax.numpy as jnp
import numpy as np
import safetensors

from emjax import tuned
from emjax.errors import InputError, unknown_name
from emjax.models.pretrained.network import Architecture
from emjax.models.pretrained.transformer import Transformer, require_extra

FILES = ("config.json", "tokenizer.json", "model.safetensors")
DTYPES = ("bfloat16", "float32")
PARTS = {  # of a layer: our name, then BERT's and DistilBERT's
    "query": ("attention.self.query", "attention.q_lin"),
    "key": ("attention.self.key", "attention.k_lin"),
    "value": ("attention.self.value", "attention.v_lin"),
    "attended": ("attention.output.dense", "attention.out_lin"),
    "first_norm": ("attention.output.LayerNorm", "sa_layer_norm"),
    "inner": ("intermediate.dense", "ffn.lin1"),
    "outer": ("output.dense", "ffn.lin2"),
    "second_norm": ("output.LayerNorm", "output_layer_norm"),
}

Layers = Sequence[int | Sequence[int]]  # several together stand for the mean of their outputs

_in_use: WeakValueDictionary[Any, Transformer] = WeakValueDictionary()  # so that a fit's stages share one copy


def load(name: str, layers: Layers | None = None, dtype: str = "bfloat16") -> Transformer:
    """The model, up to the highest of `layers`. A negative one counts from the top."""
    require_extra()
    groups = tuple(tuple(np.ravel(group).tolist()) for group in layers or ())
    try:
        paths = [_in_folder(name, file) if _is_path(name) else _from_hub(name, file) for file in FILES]
        key = (*((path.resolve(), path.stat().st_mtime_ns) for path in paths), groups, dtype)
        return _in_use.get(key) or _in_use.setdefault(key, _read(paths, groups, dtype))
    except InputError as error:
        raise InputError(f"encoder {name}: {error}") from None
    except (OSError, LookupError, TypeError, ValueError, AttributeError, safetensors.SafetensorError) as error:
        raise InputError(f"encoder {name}: its files cannot be read ({type(error).__name__}: {error})") from None


def checked_name(name: Any, dtype: str) -> str:
    """The name or the folder as a string. Raises InputError if `load` could not take these."""
    if not isinstance(name, str | os.PathLike) or not name:
        raise InputError(f"a pretrained encoder needs the name of a model or of its folder, not {name!r}")
    if dtype not in DTYPES:
        raise InputError(unknown_name("dtype", dtype, DTYPES))
    return os.fspath(name)


def _is_path(name: str) -> bool:
    return Path(name).exists() or not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name)


def _in_folder(name: str, file: str) -> Path:
    if not (folder := Path(name).expanduser()).is_dir():
        raise InputError("there is no such folder")
    if not (folder / file).is_file():
        raise _lacks(file)
    return folder / file


def _from_hub(name: str, file: str) -> Path:
    """A file that was downloaded before is used as it is, so that a fit can be repeated, and offline."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, file)
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, file))
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError("there is no such folder, and no such model on the hub that you may read") from None
    except errors.LocalEntryNotFoundError:
        raise InputError("it has not been downloaded, and the hub cannot be reached or does not serve it") from None
    except errors.EntryNotFoundError:
        raise _lacks(file) from None
    except Exception as error:  # the hub's client lets those of its HTTP library through, and has changed that library
        raise InputError(f"the download failed: {str(error).strip().splitlines()[0]:.200}") from None


def _lacks(file: str) -> InputError:
    return InputError(f"it has no {file}; transformers' save_pretrained writes one, for a model and its tokenizer")


def _read(paths: Sequence[Path], groups: Sequence[Sequence[int]], dtype: str) -> Transformer:
    config, tokenizer = (json.loads(path.read_bytes()) for path in paths[:2])
    architecture = Architecture.of(config)
    depth = architecture.depth
    tops = sorted({math.ceil(share * depth) for share in tuned.PRETRAINED_DEPTHS})
    groups = groups or [range(below + 1, top + 1) for below, top in pairwise([0, *tops])]
    if (highest := max(map(max, groups))) > depth:
        raise InputError(f"it has {depth} layers, so there is no layer {highest}")
    layers = tuple(tuple(layer % (depth + 1) for layer in group) for group in groups)
    with safetensors.safe_open(paths[2], "np") as file:
        weights = _weights(file, architecture, max(map(max, layers)), jnp.dtype(dtype))
    tokenizer = np.frombuffer(json.dumps(tokenizer | {"truncation": None, "padding": None}).encode(), np.uint8)
    digest = hashlib.sha256(repr(architecture).encode())
    for array in (tokenizer, *jax.tree.leaves(weights)):
        digest.update(array.view(np.uint8).data)
    transformer = Transformer(architecture, layers, digest.hexdigest(), weights, tokenizer)
    if transformer.splitter.size > len(weights["pieces"]):
        raise InputError("its tokenizer has more pieces than its weights have rows")
    return transformer


def _weights(file: Any, sizes: Architecture, depth: int, dtype: np.dtype) -> dict[str, Any]:
    """In the layout of `network`. Only the large tables and matrices take `dtype`."""

    def plain(name: str) -> str:
        name = re.sub(r"^.*?\b(embeddings|layer)\.", r"\1.", name)
        return name.replace(".gamma", ".weight").replace(".beta", ".bias")

    names = {plain(name): name for name in file.keys()}  # noqa: SIM118

    def tensor(name: str, dtype: Any = np.float32) -> np.ndarray:
        return file.get_tensor(names[name]).astype(dtype, copy=False)

    def part(*aliases: str) -> dict[str, np.ndarray]:
        name = next((alias for alias in aliases if f"{alias}.weight" in names), aliases[0])
        weight, bias = tensor(f"{name}.weight"), tensor(f"{name}.bias")
        if len(weight) not in (sizes.width, sizes.inner_width):
            raise InputError(f"{name} does not have the size that config.json gives")
        return {"bias": bias} | ({"scale": weight} if weight.ndim == 1 else {"kernel": weight.astype(dtype).T.copy()})

    positions = tensor("embeddings.position_embeddings.weight")[sizes.first_position :]
    if (types := "embeddings.token_type_embeddings.weight") in names:
        positions = positions + tensor(types)[0]
    return {
        "pieces": tensor("embeddings.word_embeddings.weight", dtype),
        "positions": positions,
        "norm": part("embeddings.LayerNorm"),
        "layers": [
            {ours: part(*(f"layer.{number}.{name}" for name in theirs)) for ours, theirs in PARTS.items()}
            for number in range(depth)
        ],
    }
