"""The command's options."""

import csv
from argparse import Action, ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
from typing import Any

Add = Callable[..., Action]  # a parser's `add_argument`

# These names are repeated here so that help need not import JAX. A test compares them with the library's.
MODELS = (
    "hmm, feature-hmm, field-hmm, crf, neural-crf, semi-markov-hmm, semi-markov-crf, votes, votes-and-text,"
    " majority-vote"
)
PARSERS = "crf, nonprojective-crf, neural-crf, valence"
LEARNERS = (
    "em, hard-em, annealed-em, online-em, self-training, marginal-likelihood, latent-svm, latent-perceptron, codl, pr"
)
EMISSIONS = (
    "categorical, bernoulli, multinomial, poisson, gaussian, gaussian-spherical, gaussian-full, gaussian-tied,"
    " gaussian-mixture, regression, student-t, gamma, von-mises, negative-binomial, poisson-regression,"
    " logistic-regression"
)
FORMATS = "columns, conllu, jsonl, text, items, spans, table, votes, wrench, pairs"

RULES: dict[str, Any] = {"metavar": "FILE.py", "help": "Python that defines constraints, heuristics or your functions"}
ENCODER: dict[str, Any] = {
    "metavar": "NAME",
    "help": "a pretrained model, such as FacebookAI/roberta-base, or its folder",
}
DECODE: dict[str, Any] = {
    "choices": ["marginal", "viterbi"],
    "help": "most labels right, or the best path; by default a calibrated model of spans aims for the best F1",
}
JSON_LIST: dict[str, Any] = {"action": "store_true", "help": "print a JSON list"}


class _Version(Action):
    def __call__(self, parser: ArgumentParser, *_: Any) -> None:  # type: ignore[override]
        from importlib.metadata import version  # too slow to import for every command

        print(f"emjax {version('emjax')}")
        parser.exit()


def parser() -> ArgumentParser:
    top = ArgumentParser(prog="emjax", description="Learn sequence models from whatever supervision there is.")
    top.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = top.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    _add_training(command("fit", "Train a model and save it in a folder."))

    predict = command("predict", "Write a file to standard output with its labels filled in.")
    add, output = _on_model(predict), predict.add_mutually_exclusive_group().add_argument
    add("--decode", **DECODE)
    add("--keep-labels", action="store_true", help="complete around the labels in the file")
    add("--confidences", action="store_true", help="add the probability of each label")
    add("--top-k", type=int, metavar="N", help="add each example's N most probable labellings")
    output("--jsonl", action="store_true", help="write JSON Lines, whatever the file's format")
    output("--spans", action="store_true", help="write JSON Lines with each text and its entities or fields")

    add = _on_model(command("evaluate", "Score a model against the labels in a file."))
    add("--decode", **DECODE)
    add("--json", action="store_true", help="print the scores as one JSON object")

    add = _on_model(command("errors", "List a model's mistakes on a labelled file, with the sources that voted there."))
    add("--count", type=int, metavar="N", help="of each group; by default 5 in text, and else all")
    add("--decode", **DECODE)
    add("--html", metavar="FILE", help="also write them to this self-contained page")
    add("--json", **JSON_LIST)
    _add_gazetteers(add)

    add = _on_model(command("sources", "Show how much each heuristic or worker votes in a file, and how well."))
    add("--retrain", nargs="+", default=[], metavar="FILE", help="train on these without each source, to see its worth")
    _add_gazetteers(add)

    add = _on_model(command("propose", "Write lines for a gazetteer: what the model is sure of where no source voted."))
    add("--count", type=int, default=20, metavar="N", help="how many; by default 20")
    add("--json", **JSON_LIST)
    _add_gazetteers(add)

    add = _on_model(command("suggest", "Choose the examples of a file that are most worth labelling next."))
    add("--count", type=int, metavar="N", help="how many examples; by default 20, unless --tokens is given")
    add("--tokens", type=int, metavar="N", help="stop once the batch has this many tokens")
    add("--out", metavar="FILE", help="write them to this new file with predicted labels, instead of listing them")
    add("--to", choices=["label-studio", "doccano"], help="write the file for this tool; by default its name decides")

    _on_model(command("classify", "Write the label of each whole example, and its tokens' labels, as JSON Lines."))
    _on_model(command("summary", "Show an HMM's parameters with their standard errors, on the file it was fitted to."))

    add = _on_file(command("audit", "List the examples of a file whose labels are most likely to be wrong."))
    add("--count", type=int, default=20, metavar="N", help="how many examples; by default 20")
    add("--json", **JSON_LIST)
    add("--encoder", **ENCODER)
    add("--seed", type=int, default=0, metavar="N")

    add = _on_file(command("check", "Count how often each rule is broken in a labelled or predicted file."))
    add("--rules", required=True, **RULES)
    add("--labels", type=_labels, metavar="A,B,C", help="all the labels; by default those in the file")

    command("demo", "Show on a synthetic corpus what each kind of supervision buys.")
    return top


def _add_training(fit: ArgumentParser) -> None:
    add = fit.add_argument
    add("files", nargs="+", metavar="FILE", help="labelled, partly labelled or unlabelled examples")
    add("--out", required=True, metavar="DIR", help="a new or empty folder, or a model to replace")
    add("--model", metavar="NAME", help=f"{MODELS}; for heads {PARSERS}; for pairs hmm, model1")
    add("--learner", metavar="NAME", help=f"{LEARNERS}; by default the model decides")
    add("--emission", metavar="NAME", help=f"of an HMM: {EMISSIONS}")
    add("--encoder", **ENCODER)
    add("--fine-tune", type=int, metavar="N", help="train the top N layers of that model too")
    add("--labels", type=_labels, metavar="A,B,C", help="all the labels; by default those in the files")
    add("--states", type=int, metavar="N", help="the number of hidden states; by default one a label")
    add("--substates", type=int, default=1, metavar="N", help="hidden states for each label")
    add("--rules", **RULES)
    add("--dictionary", metavar="FILE", help="the labels that words may take: word, tab, label")
    _add_gazetteers(add)
    add("--shares", type=_shares, metavar="A=X,B=Y", help="the known share of some labels, as in spam=0.2")
    add("--ignore-labels", action="store_true", help="learn without the gold labels in the files")
    add("--iterations", type=int, metavar="N", help="the most to run")
    add("--tolerance", type=float, metavar="X", help="stop at a gain under X a token; 0 never stops early")
    add("--restarts", type=int, metavar="N", help="keep the best of N starts")
    add("--seed", type=int, metavar="N")
    add("--dev", metavar="FILE", help="held-out examples that pick the best iteration")
    add("--unlabelled-weight", type=float, metavar="X", help="the weight of an example with no label")
    series = fit.add_argument_group("series, for the model hmm").add_argument
    series("--lags", type=int, metavar="N", help="regress each step on the N before it")
    series("--transitions-on", type=_names, metavar="A,B,C", help="the columns that the transitions depend on")
    series("--stationary", action="store_true", help="start from the stationary distribution of the transitions")
    scale = fit.add_argument_group("long runs, large data and many hosts").add_argument
    scale("--checkpoint", metavar="DIR", help="save progress there, and go on from it when run again")
    scale("--stream", action="store_true", help="keep only one file at a time in memory")
    scale("--coordinator", metavar="HOST:PORT", help="where process 0 listens; implies --stream")
    scale("--processes", type=int, metavar="N", help="how many share the files; Slurm and MPI know this")
    scale("--rank", type=int, metavar="N", help="which of them this is, from 0")
    _add_reading(fit, "upos")


def _on_model(command: ArgumentParser) -> Add:
    """For a command that applies a saved model to a file. The model knows its column."""
    command.add_argument("folder", metavar="DIR", help="a model that `fit` saved")
    command.add_argument("--rules", **RULES)
    return _on_file(command, column=None)


def _on_file(command: ArgumentParser, column: str | None = "upos") -> Add:
    command.add_argument("file", metavar="FILE")
    _add_reading(command, column)
    return command.add_argument


def _add_gazetteers(add: Add) -> None:
    add("--gazetteer", action="append", default=[], metavar="FILE", help="phrases that vote: phrase, tab, label")
    add("--ignore-case", action="store_true", help="match the phrases of each --gazetteer in any case")


def _add_reading(command: ArgumentParser, column: str | None) -> None:
    add = command.add_argument_group("reading files").add_argument
    add("--format", metavar="NAME", help=f"{FORMATS}, or an extension such as csv; by default the file's")
    add(
        "--encoding",
        action="append",
        default=[],
        metavar="[FILE=]NAME",
        help="of one file, or of all the examples: such as cp1252 or utf-16; by default UTF-8",
    )
    add("--column", default=column, metavar="NAME", help="the labels: a column's name or number, or upos, xpos or head")
    add("--sequence", metavar="NAME", help="the column of a table that names each row's sequence")
    add("--features", type=_names, metavar="A,B,C", help="a table's columns of numbers, or the column of words")
    add("--covariates", type=_names, metavar="A,B,C", help="a table's columns that the measurements are regressed on")
    add("--missing", type=_names, metavar="A,B,C", help="a table's cells that mean no label; by default NA and such")
    add("--delimiter", metavar="CHAR", help="between a table's cells; by default it is found")
    add("--decimal", metavar="CHAR", help="a table's decimal mark; by default a point")
    add(
        "--tokenize",
        choices=["words", "spaces", "characters", "none"],
        help="how raw text is cut; by default like the training tokens",
    )
    add("--unmarked", choices=["O", "unknown"], help="what the text outside an annotation export's spans is")
    add("--overlaps", choices=["refuse", "longest"], help="what to do with spans that overlap; by default refuse")
    add(
        "--scheme",
        type=str.upper,
        choices=["BIO", "IOB1", "BIOES", "BILOU", "BMES"],
        help="rewrite span labels and predictions in this one",
    )


def _shares(text: str) -> dict[str, float]:
    pairs = [(name.strip(), value.strip()) for name, _, value in (each.rpartition("=") for each in _names(text))]
    with suppress(ValueError):
        found = {name: float(value.removesuffix("%")) / (100 if value.endswith("%") else 1) for name, value in pairs}
        if len(found) == len(pairs) > 0 and "" not in found:
            return found
    raise ArgumentTypeError(f"expected each label once with its share, as in spam=0.2,ham=0.8, not {text!r}")


def _labels(text: str) -> list[str]:
    return [name.strip() for name in _names(text)]


def _names(text: str) -> list[str]:
    """As in a line of CSV, so a name that has a comma is put in double quotes."""
    return next(csv.reader([text], skipinitialspace=True))
