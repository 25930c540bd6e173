"""Models as plain JSON and named arrays. Decoding builds only listed types, and runs no code from the file."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors

from emjax.errors import InputError
from emjax.module import Module

KINDS = {"BOOL": "bool", "I": "int", "U": "uint", "F": "float", "BF": "bfloat", "C": "complex"}  # in safetensors


def name_of(definition: Any) -> str:
    """The name under which a function, a class or an object of the user's is saved."""
    return getattr(definition, "__name__", type(definition).__name__)


def encode(
    value: Any,
    arrays: dict[str, np.ndarray],
    own_types: Mapping[str, type],
    path: str = "",
    users: dict[str, Any] | None = None,
) -> Any:
    """The JSON form of `value`. Its arrays are put in `arrays`, named by their path.

    If `users` is given, the user's own definitions are put there, and two under one name are an error.
    """

    def each(items: Any) -> dict[str, Any]:
        return {name: encode(item, arrays, own_types, f"{path}.{name}".lstrip("."), users) for name, item in items}

    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": str(value)}
    if isinstance(value, np.generic):
        return encode(value.item(), arrays, own_types)
    if isinstance(value, np.ndarray | jax.Array):
        arrays[f"{len(arrays)}:{path}"] = np.asarray(value, order="C")
        return {"array": next(reversed(arrays))}
    if (fields := _saved_fields(value, own_types)) is not None:
        kind = "type" if own_types.get(name_of(type(value))) is type(value) else "user type"
        return {kind: name_of(type(value)), "fields": each((name, getattr(value, name)) for name in fields)}
    if isinstance(value, list):
        return value if all(type(item) is str for item in value) else list(each(enumerate(value)).values())
    if isinstance(value, tuple):
        return {"tuple": list(each(enumerate(value)).values())}
    if isinstance(value, frozenset):
        return {"set": sorted(value, key=str)}
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise InputError(f"cannot save {path}: the keys of a dict must be strings")
        return {"dict": each(value.items())}
    if users is not None and (first := users.setdefault(name_of(value), value)) is not value and first != value:
        raise InputError(f"cannot save {path}: two different things of yours are called {name_of(value)!r}")
    return {"user" if hasattr(value, "__name__") else "user object": name_of(value)}


def decode(form: Any, arrays: Mapping[str, np.ndarray], own_types: Mapping[str, type], users: Mapping[str, Any]) -> Any:
    """The inverse of `encode`. `users` holds the user's own definitions by name."""

    def build(form: Any) -> Any:
        match form:
            case list():
                return [build(item) for item in form]
            case {"array": name}:
                return arrays[name]
            case {"float": text}:
                return float(text)
            case {"tuple": items}:
                return tuple(build(items))
            case {"set": items}:
                return frozenset(items)
            case {"dict": items}:
                return {name: build(item) for name, item in items.items()}
            case {"type": name, "fields": fields}:
                return _built(own_types[name], build({"dict": fields}))
            case {"user type": name, "fields": fields}:
                record = build({"user": name})
                if not (isinstance(record, type) and issubclass(record, Module | tuple)):
                    raise InputError(f"{name!r} must be the class that the model was saved with")
                return _built(record, build({"dict": fields}))
            case {"user object": name}:
                found = {id(each): each for each in users.values() if type(each).__name__ == name}
                if len(found) != 1:
                    raise InputError(f"the model needs your own {name!r}: one instance, passed to load or in --rules")
                return next(iter(found.values()))
            case {"user": name}:
                if name not in users:
                    raise InputError(f"the model needs your own {name!r}; pass it to load, or define it in --rules")
                return users[name]
            case dict():
                raise ValueError(f"unknown entry {list(form)}")
        return form

    return build(form)


def arrays_in(content: bytes) -> dict[str, np.ndarray]:
    """The arrays of a safetensors file. The library's own reader for NumPy lacks bfloat16, which it can write."""

    def dtype(code: str) -> np.dtype:
        kind = code.rstrip("0123456789")
        return jnp.dtype(KINDS[kind] + code.removeprefix(kind))

    entries = safetensors.deserialize(content)
    return {name: np.frombuffer(each["data"], dtype(each["dtype"])).reshape(each["shape"]) for name, each in entries}


def _built(kind: type, fields: dict[str, Any]) -> Any:
    """A field that a folder is too old to have takes its `earlier` value, if it has one, and else its default."""
    declared = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return kind(**{field.name: field.metadata["earlier"] for field in declared if "earlier" in field.metadata} | fields)


def _saved_fields(value: Any, own_types: Mapping[str, type]) -> list[str] | None:
    if isinstance(value, tuple):
        return getattr(value, "_fields", None)
    if isinstance(value, Module) or type(value) in own_types.values():
        return [field.name for field in dataclasses.fields(value) if field.metadata.get("saved", True)]
    return None
