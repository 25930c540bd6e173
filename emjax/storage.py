"""The model folder: `model.json`, and the safetensors file that it names."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from emjax import serialisation
from emjax.constraints import Constraint
from emjax.constraints.constrained import Precision
from emjax.constraints.rules import Quantity
from emjax.data.features import TemplateIndex
from emjax.data.formats import PathLike
from emjax.errors import InputError
from emjax.fitted import Fitted, Iteration
from emjax.heuristics import Gazetteer, Regex, by_name
from emjax.models import emissions, encoders, parsers
from emjax.models.crf import CRF, CRFParams
from emjax.models.emissions.spelling import Spelling
from emjax.models.encoders.features import FeatureParams, WordVectors
from emjax.models.encoders.neural import NeuralParams
from emjax.models.encoders.texts import BagOfWords, WordsOfText
from emjax.models.hmm import HMM, HMMParams
from emjax.models.sparse import Rows, Table
from emjax.models.taught import TaughtCRF, TaughtParams
from emjax.models.votes.base import MajorityVote
from emjax.models.votes.model import VoteModel, VoteParams
from emjax.models.votes.with_text import VotesAndText, VotesAndTextParams
from emjax.reports.assessment import Assessment, Trial

FORMAT, VERSION = "emjax", 1
MANIFEST = "model.json"
OWN_FILE = re.compile(r"arrays-[0-9a-f]{16}\.safetensors|\.emjax-\d+\.tmp")


def _subclasses(base: type) -> Iterator[type]:
    for subclass in base.__subclasses__():
        if subclass.__module__.startswith("emjax."):
            yield from (subclass, *_subclasses(subclass))


# The names of these classes and of their fields are the format. Renaming one needs a new version and a migration.
SAVED_TYPES: dict[str, type] = {
    saved.__name__: saved
    for saved in (
        *_subclasses(Constraint),
        *_subclasses(Quantity),
        *(Precision, Fitted, Iteration, HMM, HMMParams, Spelling),
        *(CRF, CRFParams, FeatureParams, NeuralParams, Rows, Table, TemplateIndex, WordVectors),
        *(MajorityVote, VoteModel, VoteParams, VotesAndText, VotesAndTextParams),
        *(TaughtCRF, TaughtParams, Assessment, Trial),
        *(BagOfWords, WordsOfText, Gazetteer, Regex),
        *(getattr(package, name) for package in (emissions, encoders, parsers) for name in package.__all__),
    )
}


def save(fitted: Fitted, folder: PathLike, progress: dict[str, Any] | None = None) -> None:
    """Replacing the manifest is the one step that changes the model, so a reader sees the old one or the new one."""
    folder, arrays = Path(folder), {}
    check_destination(folder)
    entries = {"model": serialisation.encode(fitted, arrays, SAVED_TYPES, users={})}
    if progress is not None:
        entries["progress"] = serialisation.encode(progress, arrays, SAVED_TYPES, "progress")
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


def load(folder: PathLike, *definitions: Any, named: Mapping[str, Any] | None = None) -> Fitted:
    """Open a saved model. No code in the folder is run.

    Args:
        definitions: your own functions, classes and flax modules that the model was built with.
        named: more of them, by the names that they had.
    """
    users = {**(named or {}), **{serialisation.name_of(definition): definition for definition in definitions}}
    fitted = _read(Path(folder), "model", Fitted, users)
    params = jax.device_put(fitted.model.working(fitted.params))  # float32 may not hold them in the data's units
    return replace(fitted, params=params, heuristics=by_name(fitted.heuristics) or None)


def load_progress(folder: PathLike) -> dict[str, Any] | None:
    """What a checkpoint holds besides its model, or None if the folder has no model at all."""
    if (manifest := _manifest(Path(folder))) is None:
        return None
    if "progress" not in manifest:
        raise InputError(f"{folder}: holds a model that is not a checkpoint; choose another folder")
    return _read(Path(folder), "progress", dict, {})


def check_destination(folder: PathLike) -> None:
    """Raise InputError unless the folder can be made, is empty, or holds an emjax model."""
    folder = Path(folder)
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{folder}: cannot save there, since {nearest} is not a folder that can be written")
    if folder.is_dir() and _manifest(folder) is None and not all(map(OWN_FILE.fullmatch, os.listdir(folder))):
        raise InputError(f"{folder}: holds other files and is not an emjax model; choose a new or empty folder")


def _read(folder: Path, entry: str, kind: type, users: Mapping[str, Any]) -> Any:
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
        found = serialisation.decode(manifest[entry], serialisation.arrays_in(content), SAVED_TYPES, users)
        if not isinstance(found, kind):
            raise ValueError(f"it holds no {entry}")
        if recorded and not is_intact:
            raise ValueError(f"{MANIFEST} does not match its checksum")
    except InputError as error:
        raise InputError(f"{folder}: {error}") from None
    except (OSError, LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        if isinstance(error, FileNotFoundError) and _manifest(folder) != manifest:  # it was saved again just now
            return _read(folder, entry, kind, users)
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
