"""Which file each --encoding is for. `FILE=NAME` is for one, and a bare name for the other files of examples."""

import os
import re
from argparse import Namespace

from emjax.data.formats.source import Source
from emjax.errors import InputError


def of_examples(options: Namespace, path: str) -> str | None:
    named = _named(options)
    if own := named.get(os.path.abspath(path)):
        return own
    shared = named.get(None)
    # Most encodings take any bytes, so one that was meant for another file would garble this one in silence.
    if shared and not re.match("(?i)utf.?8", shared) and len(_examples(options)) > 1 and _is_plainly_utf8(path):
        advice = f"name each file that is {shared}, as in --encoding FILE={shared}"
        raise InputError(f"{path}: is UTF-8, which --encoding {shared} would garble; {advice}")
    return shared


def of_list(options: Namespace, path: str) -> str:
    """That of a dictionary or a gazetteer."""
    return _named(options).get(os.path.abspath(path), "utf-8")


def _named(options: Namespace) -> dict[str | None, str]:
    named: dict[str | None, str] = {}
    for file, _, name in (given.rpartition("=") for given in options.encoding):
        named[os.path.abspath(file) if file else None] = name
        lists = [getattr(options, "dictionary", None), *getattr(options, "gazetteer", ())]
        if file and os.path.abspath(file) not in map(os.path.abspath, filter(None, _examples(options) + lists)):
            raise InputError(f"--encoding names {file}, which is not one of the command's files")
    return named


def _examples(options: Namespace) -> list[str]:
    return [*options.files, *filter(None, [options.dev])] if "files" in options else [options.file]


def _is_plainly_utf8(path: str) -> bool:
    try:
        return os.path.isfile(path) and not all(map(str.isascii, Source(path).pieces()))
    except InputError:
        return False
