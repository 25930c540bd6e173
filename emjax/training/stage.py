"""A stage of a fit: one model, one learner and one view of the data, run by the one loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tqdm.auto import tqdm

from emjax import tuned
from emjax.data.dataset import Dataset
from emjax.fitted import Fitted
from emjax.inference import warn_if_pruned
from emjax.learners import Learner
from emjax.models.base import Model
from emjax.models.component import Params
from emjax.runtime.corpus import Corpus
from emjax.runtime.preparation import check_not_empty
from emjax.runtime.stepping import stepper_for
from emjax.training.checkpoints import Checkpoint
from emjax.training.loop import Loop
from emjax.training.options import Options
from emjax.training.stopping import INTERRUPTED

View = Callable[[Dataset], Dataset]


@dataclass(frozen=True)
class Stage:
    """What to train, how, and on what."""

    name: str
    model: Model
    learner: Learner
    constraints: Sequence[Any] = ()  # they multiply every completion
    view: View | None = None  # what the learner sees of the data; it keeps the examples and their labels
    start: "Stage | None" = None  # trains the same model first, unless parameters are given
    restarts: int = 1  # unless more are asked for
    prepared: Model | None = None  # the model, if it has been prepared for this data already

    def names(self, model: Model, params: Params) -> list[str]:
        """Of the stages that are run for the prepared model, if it is given these parameters to start from."""
        if params is not None:
            return [self.name]
        kinds = len(model.starts(0))
        trial = [f"{kinds} kinds of start, for {tuned.START_TRIAL} iterations each"] if kinds > 1 else []
        return [*trial, *([self.start.name] if self.start else []), self.name]


def train(
    stage: Stage,
    corpus: Corpus,
    options: Options,
    params: Params = None,
    previous: Fitted | None = None,
    equipped: Callable[[Fitted], Fitted] = lambda fitted: fitted,
    announce: Callable[..., None] = lambda *names: None,
) -> Fitted:
    """Prepare the stage's model and train it.

    `previous` is the fit that it goes on from. `equipped` adds whatever else prediction needs, so that development
    scores, callbacks and checkpoints are those of the whole model. `announce` gets the names of the stages.
    """
    viewed = _viewed(stage, corpus)
    check_not_empty(data := viewed.sample)
    model = stage.prepared or viewed.prepare(stage.model)
    announce(*stage.names(model, params))
    if params is not None and stage.model.prepared:
        params = model.adopt(stage.model, params)
    implied = dict(previous.implied if previous else ())
    implied.update(filter(None, data.example_columns["implied"].values) if "implied" in data.example_columns else ())
    untrained = Fitted(
        model,
        None,
        dictionary=data.dictionary,
        implied=tuple(implied.items()),
        precision=options.precision,
        decode="marginal" if stage.learner.update_for(model).probabilistic else "viterbi",
        by_character=data.kind == "words" and all(len(word or "") <= 1 for word in data.words().values),
        column=data.column or model.task.column,
        reading=(data.reading or {}) | {"tokenize": data.tokenize} if data.kind == "words" else data.reading,
        named=_is_named(data, bool(stage.constraints) or params is not None, previous),
    )
    untrained = replace(untrained, constraints=model.task.rulebook.with_penalties(stage.constraints, data))
    return _run(stage, equipped(untrained), corpus, viewed, options, params)


def _run(stage: Stage, untrained: Fitted, corpus: Corpus, viewed: Corpus, options: Options, params: Params) -> Fitted:
    model, learner = untrained.model, stage.learner
    constraints = untrained.constraints if stage.constraints else ()
    blocks = viewed.blocks(model, learner, options.seed, constraints=constraints, precision=options.precision)
    if learner.completion.uses_marginals and options.is_last:
        warn_if_pruned(blocks.batch, options.precision)

    def from_start_stage(seed: int) -> Params:
        assert stage.start is not None
        quietly = replace(options.for_earlier_stage(), seed=seed)
        return _run(stage.start, untrained, corpus, _viewed(stage.start, corpus), quietly, None).params

    if params is None:
        options = replace(options, restarts=max(options.restarts, stage.restarts))
    else:
        params = model.checked(params, blocks.batch)
    start = from_start_stage if params is None and stage.start is not None else None
    stepper = stepper_for(learner, model, blocks, options.restarts)
    loop = Loop(untrained, viewed, learner, stepper, params, options, start)
    checkpoint = None if options.checkpoint is None else Checkpoint(options.checkpoint, loop, stage.model)
    is_quiet = None if options.progress is None else not options.progress
    with tqdm(total=loop.stopping.iterations * options.restarts, disable=is_quiet, leave=False) as bar:
        return _followed(loop, checkpoint, bar)


def _viewed(stage: Stage, corpus: Corpus) -> Corpus:
    return corpus if stage.view is None else corpus.view(stage.view)


def _is_named(data: Dataset, is_guided: bool, previous: Fitted | None) -> bool | None:
    """Rules or a given start guide a model, but may or may not say which label is which."""
    if data.dictionary or not data.is_plain.all():
        return True
    return (None if is_guided else False) if previous is None else previous.named


def _followed(loop: Loop, checkpoint: Checkpoint | None, bar: tqdm) -> Fitted:
    """Run the loop to its end or to Ctrl-C, showing and saving its progress."""
    progress = loop.starts([0])[0] if checkpoint is None else checkpoint.resume()
    try:
        for progress in loop.run(progress):  # noqa: B020
            if checkpoint is not None:
                checkpoint.offer(progress, insist=not progress.is_running)
            if history := progress.current.history:
                bar.set_postfix_str(f"objective {history[-1].objective / loop.stopping.tokens:.4f} a token", False)
            bar.update(progress.restart * loop.stopping.iterations + len(history) - bar.n)
    except KeyboardInterrupt:
        if not loop.options.is_last or not progress.best.history:
            raise
        if checkpoint is not None and loop.corpus.leads:
            checkpoint.save(progress)
        return replace(loop.fitted(progress.best), stop_reason=INTERRUPTED)
    return loop.fitted(progress.best)
