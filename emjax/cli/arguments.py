"""The command's options."""

import csv
from argparse import Action, ArgumentParser, ArgumentTypeError
from contextlib import suppress
from typing import Any

from emjax.cli import labelling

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

    fit = command("fit", "Train a model and save it in a folder.")
    fit.add_argument("files", nargs="+", metavar="FILE", help="labelled, partly labelled or unlabelled examples")
    fit.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder, or a model to replace")
    fit.add_argument("--model", metavar="NAME", help=f"{MODELS}; for heads {PARSERS}; for pairs hmm, model1")
    fit.add_argument("--learner", metavar="NAME", help=f"{LEARNERS}; by default the model decides")
    fit.add_argument("--emission", metavar="NAME", help=f"of an HMM: {EMISSIONS}")
    fit.add_argument(
        "--encoder", metavar="NAME", help="a pretrained model, such as FacebookAI/roberta-base, or its folder"
    )
    fit.add_argument("--fine-tune", type=int, metavar="N", help="train the top N layers of that model too")
    fit.add_argument("--labels", metavar="A,B,C", help="all the labels; by default those in the files")
    fit.add_argument("--states", type=int, metavar="N", help="the number of hidden states; by default one a label")
    fit.add_argument("--substates", type=int, default=1, metavar="N", help="hidden states for each label")
    fit.add_argument("--dictionary", metavar="FILE", help="the labels that words may take: word, tab, label")
    _add_gazetteers(fit)
    fit.add_argument("--shares", type=_shares, metavar="A=X,B=Y", help="the known share of some labels, as in spam=0.2")
    fit.add_argument("--ignore-labels", action="store_true", help="learn without the gold labels in the files")
    fit.add_argument("--iterations", type=int, metavar="N", help="the most to run")
    fit.add_argument("--tolerance", type=float, metavar="X", help="stop at a gain under X a token; 0 never stops early")
    fit.add_argument("--restarts", type=int, metavar="N", help="keep the best of N starts")
    fit.add_argument("--seed", type=int, metavar="N")
    fit.add_argument("--dev", metavar="FILE", help="held-out examples that pick the best iteration")
    fit.add_argument("--unlabelled-weight", type=float, metavar="X", help="the weight of an example with no label")
    series = fit.add_argument_group("series, for the model hmm").add_argument
    series("--lags", type=int, metavar="N", help="regress each step on the N before it")
    series("--transitions-on", type=_names, metavar="A,B,C", help="the columns that the transitions depend on")
    series("--stationary", action="store_true", help="start from the stationary distribution of the transitions")
    scale = fit.add_argument_group("long runs, large data and many hosts")
    scale.add_argument("--checkpoint", metavar="DIR", help="save progress there, and go on from it when run again")
    scale.add_argument("--stream", action="store_true", help="keep only one file at a time in memory")
    scale.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens; implies --stream")
    scale.add_argument("--processes", type=int, metavar="N", help="how many share the files; Slurm and MPI know this")
    scale.add_argument("--rank", type=int, metavar="N", help="which of them this is, from 0")

    predict = command("predict", "Write a file to standard output with its labels filled in.")
    evaluate = command("evaluate", "Score a model against the labels in a file.")
    classify = command("classify", "Write the label of each whole example, and its tokens' labels, as JSON Lines.")
    sources = command("sources", "Show how much each heuristic or worker votes in a file, and how well.")
    suggest, audit = labelling.add_commands(command)
    _add_reading(audit, has_model=False)
    summary = command("summary", "Show an HMM's parameters with their standard errors, on the file it was fitted to.")
    for user in (predict, evaluate, classify, sources, summary):
        user.add_argument("folder", metavar="DIR")
        user.add_argument("file", metavar="FILE")
    for user in (predict, evaluate):
        user.add_argument("--decode", choices=["marginal", "viterbi"], help="most labels right, or the best path")
    predict.add_argument("--keep-labels", action="store_true", help="complete around the labels in the file")
    predict.add_argument("--confidences", action="store_true", help="add the probability of each label")
    predict.add_argument("--top-k", type=int, metavar="N", help="add each example's N most probable labellings")
    output = predict.add_mutually_exclusive_group().add_argument
    output("--jsonl", action="store_true", help="write JSON Lines, whatever the file's format")
    output("--spans", action="store_true", help="write JSON Lines with each text and its entities or fields")
    evaluate.add_argument("--json", action="store_true", help="print the scores as one JSON object")

    errors = command("errors", "List a model's mistakes on a labelled file, with the sources that voted there.")
    errors.add_argument("--count", type=int, metavar="N", help="of each group; by default 5 in text, and else all")
    errors.add_argument("--decode", choices=["marginal", "viterbi"], help="most labels right, or the best path")
    errors.add_argument("--html", metavar="FILE", help="also write them to this self-contained page")
    propose = command("propose", "Write new lines for a gazetteer: what the model is sure of where no source voted.")
    propose.add_argument("--count", type=int, default=20, metavar="N", help="how many; by default 20")
    for user in (errors, propose):
        user.add_argument("folder", metavar="DIR")
        user.add_argument("file", metavar="FILE")
        user.add_argument("--json", action="store_true", help="print a JSON list")
        _add_gazetteers(user)

    check = command("check", "Count how often each rule is broken in a labelled or predicted file.")
    check.add_argument("file", metavar="FILE")
    check.add_argument("--labels", metavar="A,B,C", help="all the labels; by default those in the file")

    _add_gazetteers(sources)
    sources.add_argument(
        "--retrain", nargs="+", default=[], metavar="FILE", help="train on these without each source, to see its worth"
    )
    for reader in (fit, predict, evaluate, classify, sources, suggest, summary, check, errors, propose):
        _add_reading(reader, has_model=reader not in (fit, check))
        reader.add_argument(
            "--rules",
            metavar="FILE.py",
            required=reader is check,
            help="Python that defines constraints, heuristics, or functions of yours",
        )

    command("demo", "Show on a synthetic corpus what each kind of supervision buys.")
    return top


def _add_gazetteers(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--gazetteer", action="append", default=[], metavar="FILE", help="phrases that vote: phrase, tab, label")
    add("--ignore-case", action="store_true", help="match the phrases of each --gazetteer in any case")


def _add_reading(command: ArgumentParser, has_model: bool) -> None:
    column = None if has_model else "upos"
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


def _names(text: str) -> list[str]:
    return next(csv.reader([text], skipinitialspace=True))
