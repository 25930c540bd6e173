"""`fit_each`: one model for each of many data sets."""

from collections.abc import Iterable, Sequence
from typing import Any

from tqdm.auto import tqdm

from emjax import tuned
from emjax.data.dataset import Dataset
from emjax.errors import InputError
from emjax.fitted import Fitted
from emjax.models.base import Model
from emjax.runtime.runner import in_this_precision, thread_pool
from emjax.training.fitting import fit
from emjax.training.progress import INTERRUPTED


def fit_each(
    model: Model | Fitted | str | None,
    datasets: Iterable[Dataset],
    *,
    seed: int | Sequence[int] = 0,
    progress: bool | None = None,
    **options: Any,
) -> list[Fitted]:
    """What `fit` gives on each data set, such as each of many series or folds. Small ones run side by side.

    Ctrl-C raises `KeyboardInterrupt`.

    Args:
        seed: one for all the fits, or one for each.
        progress: whether to show a bar that counts the fits; by default, if standard error is a terminal.
        options: the other arguments of `fit`, but for `checkpoint`. With a `callback` the fits run in turn.

    Examples:
        >>> import emjax
        >>> series = [emjax.Dataset([[1, 2, 1, 2]]), emjax.Dataset([[7, 9, 8, 8]])]
        >>> fits = emjax.fit_each(emjax.HMM(1, emjax.Poisson()), series)
        >>> [round(each.params.emission.item(), 1) for each in fits]
        [1.5, 8.0]
    """
    datasets = [] if (is_one := isinstance(datasets, Dataset)) else list(datasets)
    if is_one or not all(isinstance(data, Dataset) for data in datasets):
        raise InputError("expected a list of emjax.Dataset, one for each model")
    seeds = list(seed) if isinstance(seed, Iterable) else [seed] * len(datasets)
    if len(seeds) != len(datasets):
        raise InputError(f"there are {len(seeds)} seed(s) for {len(datasets)} data set(s)")
    if options.get("checkpoint") is not None:
        raise InputError("a checkpoint is for one fit")

    @in_this_precision
    def fit_one(number: int) -> Fitted:
        try:
            fitted = fit(model, datasets[number], seed=seeds[number], progress=False, **options)
        except InputError as error:
            raise InputError(f"data set {number}: {error}") from None
        if fitted.stop_reason == INTERRUPTED:
            raise KeyboardInterrupt
        return fitted

    are_small = all(data.token_count <= tuned.SMALL_DATA for data in datasets)
    with thread_pool() as pool:
        apply = pool.map if are_small and options.get("callback") is None else map
        try:
            fits = apply(fit_one, range(len(datasets)))
            return list(
                tqdm(fits, total=len(datasets), disable=None if progress is None else not progress, leave=False)
            )
        finally:
            pool.shutdown(cancel_futures=True)
