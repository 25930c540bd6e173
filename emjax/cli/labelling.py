"""The commands that say what to label next, and which labels to check. Each imports the library only when it runs."""

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from emjax.errors import InputError


def add_commands(command: Callable[[str, str], ArgumentParser]) -> tuple[ArgumentParser, ArgumentParser]:
    """The parsers of `suggest` and `audit`, which still lack the options for reading files."""
    suggesting = command("suggest", "Choose the examples of a file that are most worth labelling next.")
    add = suggesting.add_argument
    add("folder", metavar="DIR")
    add("file", metavar="FILE")
    add("--count", type=int, metavar="N", help="how many examples; by default 20, unless --tokens is given")
    add("--tokens", type=int, metavar="N", help="stop once the batch has this many tokens")
    add("--out", metavar="FILE", help="write them to this new file with predicted labels, instead of listing them")
    add("--to", choices=["label-studio", "doccano"], help="write the file for this tool; by default its name decides")
    suggesting.set_defaults(run=suggest)

    auditing = command("audit", "List the examples of a file whose labels are most likely to be wrong.")
    add = auditing.add_argument
    add("file", metavar="FILE")
    add("--count", type=int, default=20, metavar="N", help="how many examples; by default 20")
    add("--json", action="store_true", help="print a JSON list")
    add("--encoder", metavar="NAME", help="a pretrained model, such as FacebookAI/roberta-base, or its folder")
    add("--seed", type=int, default=0, metavar="N")
    auditing.set_defaults(run=audit)
    return suggesting, auditing


def suggest(options: Namespace) -> None:
    from emjax.cli import inputs
    from emjax.data.formats import write_batch
    from emjax.data.formats.writing import Prediction
    from emjax.data.pairs import is_parallel
    from emjax.display import counted
    from emjax.reports.doubts import describe_doubts

    if options.to and not options.out:
        raise InputError("--to needs --out, the file to write")
    if options.out and os.path.lexists(options.out):
        raise InputError(f"{options.out}: exists, and may hold corrected labels; give the new batch another name")
    fitted, _ = inputs.model(options)
    document, data = inputs.file_for(fitted, options)
    if options.out and is_parallel(data):
        raise InputError(f"{options.file}: an aligner learns nothing from corrected links, so leave out --out")
    doubts = fitted.worth_labelling(data, options.count, tokens=options.tokens)
    if not options.out:
        return print(describe_doubts(data, doubts))
    if not (chosen := [example for example, _ in doubts]):
        raise InputError(f"{options.file}: nothing to suggest; every text is labelled already, or beyond doubt")
    prediction = Prediction(fitted.labels, fitted.predict(data, keep_labels=True))
    prediction = prediction if options.scheme is None else prediction.in_scheme(options.scheme)
    write_batch(document, data, prediction, chosen, options.out, options.to)
    size = f"{counted(len(chosen), 'example')} of {counted(int(data.lengths[chosen].sum()), 'token')}"
    print(f"wrote {size} to {options.out}; the labels are predictions, so correct them before `fit`", file=sys.stderr)


def audit(options: Namespace) -> None:
    from emjax.cli import inputs
    from emjax.reports.suspects import as_records, describe_suspects
    from emjax.training import auditing

    data = inputs.dataset(options, options.file)
    found = auditing.audit(data, options.count, encoder=options.encoder, seed=options.seed)
    print(json.dumps(list(as_records(data, found))) if options.json else describe_suspects(data, found))
