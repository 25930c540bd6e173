"""The model folder: `model.json`, and the safetensors file that it names.

Models are written as plain JSON and named arrays. Reading builds only listed types, and runs no code from the file.
"""

import dataclasses
import hashlib
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from emjax.calibration import Calibration
from emjax.constraints import Constraint
from emjax.constraints.constrained import Precision
from emjax.constraints.rules import Quantity
from emjax.data.features import TemplateIndex
from emjax.data.formats import PathLike
from emjax.errors import InputError
from emjax.heuristics import Gazetteer, Regex
from emjax.models import aligners, emissions, encoders, parsers, segments
from emjax.models.crf import CRF, CRFParams
from emjax.models.design import Design
from emjax.models.emissions.lexicon import Spelling
from emjax.models.encoders.features import FeatureParams
from emjax.models.encoders.neural import NeuralParams
from emjax.models.encoders.vectors import VectorParams
from emjax.models.encoders.word_vectors import SmoothedVectors, WordVectors
from emjax.models.hmm import HMM, HMMParams
from emjax.models.markov import Logit, LogitParams, Stationary
from emjax.models.pretrained.network import Architecture
from emjax.models.pretrained.transformer import Transformer
from emjax.models.sparse import Rows, Table
from emjax.models.taught import TaughtCRF, TaughtParams
from emjax.models.votes.base import MajorityVote
from emjax.models.votes.contextual import ContextualVoteModel, ContextualVoteParams
from emjax.models.votes.model import VoteModel, VoteParams
from emjax.models.votes.with_text import VotesAndText, VotesAndTextParams
from emjax.module import Module
from emjax.reports.sources import Assessment, Trial

FORMAT, VERSION = "emjax", 1
MANIFEST = "model.json"
OWN_FILE = re.compile(r"arrays-[0-9a-f]{16}\.safetensors|\.emjax-\d+\.tmp")
KINDS = {"BOOL": "bool", "I": "int", "U": "uint", "F": "float", "BF": "bfloat", "C": "complex"}  # in safetensors

Saved = TypeVar("Saved", bound=type)


def _subclasses(base: type) -> Iterator[type]:
    for subclass in base.__subclasses__():
        if subclass.__module__.startswith("emjax."):
            yield from (subclass, *_subclasses(subclass))


# The names of these classes and of their fields are the format. Renaming one needs a migration, such as a
# field's `formerly`.
SAVED_TYPES: dict[str, type] = {
    saved.__name__: saved
    for saved in (
        *_subclasses(Constraint),
        *_subclasses(Quantity),
        *(Precision, HMM, HMMParams, Spelling),
        *(Design, Logit, LogitParams, Stationary),
        *(CRF, CRFParams, FeatureParams, NeuralParams, Rows, SmoothedVectors, Table, TemplateIndex, WordVectors),
        *(MajorityVote, VoteModel, VoteParams, VotesAndText, VotesAndTextParams),
        *(ContextualVoteModel, ContextualVoteParams),
        *(TaughtCRF, TaughtParams, Assessment, Trial, Calibration),
        *(Gazetteer, Regex),
        *(
            getattr(package, name)
            for package in (aligners, emissions, encoders, parsers, segments)
            for name in package.__all__
        ),
        *(Architecture, Transformer, VectorParams),
    )
}


def saved_type(kind: Saved) -> Saved:
    """Add a class of a higher layer to the format."""
    SAVED_TYPES[kind.__name__] = kind
    return kind


def save(fitted: Any, folder: PathLike, progress: dict[str, Any] | None = None) -> None:
    """Replacing the manifest is the one step that changes the model, so a reader sees the old one or the new one."""
    folder, arrays = Path(folder), {}
    check_destination(folder)
    entries = {"model": encode(fitted, arrays, users={})}
    if progress is not None:
        entries["progress"] = encode(progress, arrays, "progress")
    content = safetensors.numpy.save(arrays)
    manifest = {"format": FORMAT, "version": VERSION, "arrays": _arrays_name(content), **entries}
    manifest["checksums"] = {name: checksum(entry) for name, entry in entries.items()}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _replace(folder / _arrays_name(content), content)
        _replace(folder / MANIFEST, json.dumps(manifest).encode())
        for path in folder.iterdir():
            if OWN_FILE.fullmatch(path.name) and path.name != manifest["arrays"]:
                path.unlink()
    except OSError as error:
        raise InputError(f"{folder}: cannot save the model: {error.strerror}") from None


def load_progress(folder: PathLike) -> dict[str, Any] | None:
    """What a checkpoint holds besides its model, or None if the folder has no model at all."""
    if (manifest := _manifest(Path(folder))) is None:
        return None
    if "progress" not in manifest:
        raise InputError(f"{folder}: holds a model that is not a checkpoint; choose another folder")
    return read(Path(folder), "progress", dict, {})


def check_destination(folder: PathLike) -> None:
    """Raise InputError unless the folder can be made, is empty, or holds an emjax model."""
    folder = Path(folder)
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{folder}: cannot save there, since {nearest} is not a folder that can be written")
    if folder.is_dir() and _manifest(folder) is None and not all(map(OWN_FILE.fullmatch, os.listdir(folder))):
        raise InputError(f"{folder}: holds other files and is not an emjax model; choose a new or empty folder")


def read(folder: Path, entry: str, kind: type, users: Mapping[str, Any]) -> Any:
    """One entry of the manifest, which must be of this `kind`. `users` holds the user's own definitions by name."""
    manifest = _manifest(folder)
    if not folder.exists():
        raise InputError(f"{folder}: there is no such folder")
    if manifest is None:
        raise InputError(f"{folder}: not an emjax model, as it has no readable {MANIFEST}")
    if (version := manifest.get("version")) != VERSION:
        advice = "upgrade emjax" if isinstance(version, int) and version > VERSION else "it is damaged"
        raise InputError(f"{folder}: has format version {version!r:.20}, not {VERSION}; {advice}")
    is_intact = False
    try:
        content = (folder / Path(manifest["arrays"]).name).read_bytes()
        if _arrays_name(content) != manifest["arrays"]:
            raise ValueError("the arrays do not match their checksum")
        recorded = manifest.get("checksums", {}).get(entry)
        is_intact = recorded == checksum(manifest[entry])
        found = decode(manifest[entry], _arrays_in(content), users)
        if not isinstance(found, kind):
            raise ValueError(f"it holds no {entry}")
        if recorded and not is_intact:
            raise ValueError(f"{MANIFEST} does not match its checksum")
    except InputError as error:
        raise InputError(f"{folder}: {error}") from None
    except (OSError, LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        if isinstance(error, FileNotFoundError) and _manifest(folder) != manifest:  # it was saved again just now
            return read(folder, entry, kind, users)
        cause = "has parts that this version does not know; upgrade emjax" if is_intact else "is damaged"
        raise InputError(f"{folder}: the model {cause} ({type(error).__name__}: {error})") from None
    return found


def _manifest(folder: Path) -> dict[str, Any] | None:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return manifest if isinstance(manifest, dict) and manifest.get("format") == FORMAT else None


def checksum(value: Any) -> str:
    """Of bytes, of an array's bytes, or of anything else as JSON."""
    value = value.tobytes() if isinstance(value, np.ndarray) else value
    return hashlib.sha256(value if isinstance(value, bytes) else json.dumps(value).encode()).hexdigest()[:16]


def _arrays_name(content: bytes) -> str:
    return f"arrays-{checksum(content)}.safetensors"


def _replace(path: Path, content: bytes) -> None:
    temporary = path.with_name(f".emjax-{os.getpid()}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def name_of(definition: Any) -> str:
    """The name under which a function, a class or an object of the user's is saved."""
    return getattr(definition, "__name__", type(definition).__name__)


def encode(value: Any, arrays: dict[str, np.ndarray], path: str = "", users: dict[str, Any] | None = None) -> Any:
    """The JSON form of `value`. Its arrays are put in `arrays`, named by their path.

    If `users` is given, the user's own definitions are put there, and two under one name are an error.
    """

    def each(items: Any) -> dict[str, Any]:
        return {name: encode(item, arrays, f"{path}.{name}".lstrip("."), users) for name, item in items}

    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": str(value)}
    if isinstance(value, np.generic):
        return encode(value.item(), arrays)
    if isinstance(value, np.ndarray | jax.Array):
        # A model and its teachers may share the weights of a pretrained encoder.
        name = next((name for name, array in arrays.items() if array is value), f"{len(arrays)}:{path}")
        arrays[name] = np.asarray(value, order="C")
        return {"array": name}
    if (fields := _saved_fields(value)) is not None:
        kind = "type" if SAVED_TYPES.get(name_of(type(value))) is type(value) else "user type"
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


def decode(form: Any, arrays: Mapping[str, np.ndarray], users: Mapping[str, Any]) -> Any:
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
                return _built(SAVED_TYPES[name], build({"dict": fields}))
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


def _arrays_in(content: bytes) -> dict[str, np.ndarray]:
    """The arrays of a safetensors file. The library's own reader for NumPy lacks bfloat16, which it can write."""

    def dtype(code: str) -> np.dtype:
        kind = code.rstrip("0123456789")
        return jnp.dtype(KINDS[kind] + code.removeprefix(kind))

    entries = safetensors.deserialize(content)
    return {name: np.frombuffer(each["data"], dtype(each["dtype"])).reshape(each["shape"]) for name, each in entries}


def _built(kind: type, saved: dict[str, Any]) -> Any:
    """An instance from the saved fields, which an older release may have written.

    A field that was renamed has its old name in its metadata, as `formerly`. One that the folder is too old to have
    takes the value `earlier` from there, or else its default.
    """
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        if (old_name := field.metadata.get("formerly")) in saved:
            saved[field.name] = saved.pop(old_name)
        if "earlier" in field.metadata:
            saved.setdefault(field.name, field.metadata["earlier"])
    return kind(**saved)


def _saved_fields(value: Any) -> list[str] | None:
    if isinstance(value, tuple):
        return getattr(value, "_fields", None)
    if isinstance(value, Module) or type(value) in SAVED_TYPES.values():
        return [field.name for field in dataclasses.fields(value) if field.metadata.get("saved", True)]
    return None
