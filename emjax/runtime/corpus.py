"""The training data, whether it is one data set in memory or shards on the disks of a cluster."""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import cached_property, partial
from typing import Any, TypeVar

import jax
import numpy as np

from emjax.data import shards
from emjax.data.batch import Batch, Blocks, Summary, with_weight
from emjax.data.block import Block
from emjax.data.dataset import Dataset
from emjax.data.shards import Shards, Spool
from emjax.errors import InputError
from emjax.learners import Learner
from emjax.models.base import Model
from emjax.runtime import processes
from emjax.runtime.mesh import runner_on
from emjax.runtime.preparation import to_batch
from emjax.runtime.processes import for_each_shard
from emjax.runtime.runner import thread_pool
from emjax.runtime.stream import Stream

Result = TypeVar("Result")


class Corpus:
    """One data set. Threads and files that it opens are closed by `resources`."""

    def __init__(self, data: Dataset, devices: Sequence[jax.Device], resources: ExitStack) -> None:
        self._data, self._devices, self._resources = data, devices, resources

    @property
    def sample(self) -> Dataset:
        """Examples that stand for all, with every label among them."""
        return self._data

    @property
    def sample_has_every_label(self) -> bool:
        return True

    @property
    def leads(self) -> bool:
        """Whether this is the process that does the `agreed` work."""
        return True

    def __repr__(self) -> str:
        return repr(self._data)

    def map(self, change: Callable[[Dataset], Dataset]) -> "Corpus":
        return self.holding(change(self._data))

    def view(self, change: Callable[[Dataset], Dataset]) -> "Corpus":
        """`map`, for a change that is cheaper to repeat than to store, and that keeps the examples and their labels."""
        return self.map(change)

    def holding(self, data: Dataset) -> "Corpus":
        """Other data, in this process's memory and on its devices."""
        held = Corpus(data, self._devices, self._resources)
        held._pool = self._pool
        return held

    def sharing(self, data: Dataset) -> "Corpus":
        """Other data, on which all the processes that share this corpus train together."""
        return self.holding(data)

    def each(self, function: Callable[[Dataset], Result]) -> list[Result]:
        """The result for every part, in order."""
        return [function(self._data)]

    def agreed(self, work: Callable[[], Result]) -> Result:
        """Work that is done only once, however many processes share the data."""
        return work()

    def prepare(self, model: Model) -> Model:
        return model.prepare(self._data)

    def blocks(self, model: Model, learner: Learner, seed: int, **rules: Any) -> Blocks:
        """The data laid out for a prepared model. `rules` are the constraints and their precision."""
        return runner_on(self._devices, self._pool, to_batch(model, self._data, learner, seed=seed, **rules))

    @cached_property
    def _pool(self) -> Any:
        pool = thread_pool()
        self._resources.callback(pool.shutdown, cancel_futures=True)
        return pool


class ShardedCorpus(Corpus):
    """Each process keeps the shards that it owns in a spool, so that no source is read twice."""

    def __init__(self, part: Callable[[int], Dataset], count: int, devices: Sequence[jax.Device], resources: ExitStack):
        self._count, self._devices, self._resources = count, devices, resources
        spool: Spool[Dataset] = resources.enter_context(closing(Spool()))
        self._shard: Callable[[int], Dataset] = spool.__getitem__

        def keep(number: int) -> np.ndarray:
            spool[number] = shard = part(number)
            return np.append(shards.sizes(shard), len(shard))

        totals = np.cumsum(for_each_shard(self._count, keep), axis=0)
        self._sizes = totals[-1, :-1]
        self._offsets = [0, *map(int, totals[:, -1])]  # of each shard's examples among all

    @cached_property
    def sample(self) -> Dataset:
        parts = for_each_shard(self._count, lambda number: shards.sample(self._shard(number), number, self._sizes))
        return Dataset.concatenate(parts)

    @property
    def sample_has_every_label(self) -> bool:
        return shards.has_every_label(self._sizes)

    @property
    def leads(self) -> bool:
        return jax.process_index() == 0

    def __repr__(self) -> str:
        return f"{self._count:,} shard(s) with {self._offsets[-1]:,} examples and {sum(self._sizes):,.0f} tokens"

    def map(self, change: Callable[[Dataset], Dataset]) -> Corpus:
        return ShardedCorpus(lambda number: change(self._shard(number)), self._count, self._devices, self._resources)

    def view(self, change: Callable[[Dataset], Dataset]) -> Corpus:
        changed = copy.copy(self)
        changed._shard = lambda number: change(self._shard(number))
        vars(changed).pop("sample", None)
        return changed

    def sharing(self, data: Dataset) -> Corpus:
        is_alone = jax.process_count() == 1
        return self.holding(data) if is_alone else ShardedCorpus(lambda _: data, 1, self._devices, self._resources)

    def each(self, function: Callable[[Dataset], Result]) -> list[Result]:
        return for_each_shard(self._count, lambda number: function(self._shard(number)))

    def agreed(self, work: Callable[[], Result]) -> Result:
        return processes.from_process(0, work)

    def prepare(self, model: Model) -> Model:
        if model.grows_by_examples and not shards.is_whole(self._sizes):
            model = model.prepare(self.sample.replace(weights=0 * self.sample.weights))  # it would be counted twice
            for number in range(self._count):
                model = processes.from_process(processes.owner(number), partial(self._grown, model, number))
            return model
        model = model.prepare(self.sample)
        if shards.is_whole(self._sizes) or self.sample.are_texts:  # a list of whole texts would be all the data
            return model
        own: set[Any] = set()
        self.each(lambda shard: own.update(shards.vocabulary(shard)))
        if not (unseen := set().union(*processes.gather(lambda: own)) - shards.vocabulary(self.sample)):
            return model
        # A prepared model keeps its choices and adds words. Where it starts from must then come from real examples.
        return model.prepare(shards.word_list(unseen)).prepare(self.sample)

    def blocks(self, model: Model, learner: Learner, seed: int, **rules: Any) -> Blocks:
        if learner.completion.needs_words:
            raise InputError("sparsity has a multiplier for every token and label, so its data cannot be in shards")
        spool: Spool[Batch] = self._resources.enter_context(closing(Spool()))

        def keep(number: int) -> Summary | None:
            shard = self._shard(number).with_features(self.sample.feature_names)
            shard = shard.replace(dictionary=self.sample.dictionary)
            if not shard.weights @ shard.lengths:
                return None
            batch = to_batch(model, shard, learner, seed=seed + number, **rules)
            spool[number] = _numbered_from(self._offsets[number], batch.replace(placements=None))
            return batch.summary

        summaries = {number: summary for number, summary in enumerate(for_each_shard(self._count, keep)) if summary}
        # The whole sample's vectors would take gigabytes, and a model that reads them starts from their shape alone.
        sample = with_weight(self.sample)[:1] if model.reads_vectors else self.sample
        return Stream(
            to_batch(model, sample, learner, seed=seed, **rules), spool, summaries, self._devices, self._pool, seed
        )

    def _grown(self, model: Model, number: int) -> Model:
        return model.prepare(self._shard(number))


def _numbered_from(first: int, batch: Batch) -> Batch:
    """An example's random draws follow from its index, so no two shards may share one."""

    def renumbered(bucket: Block) -> Block:
        index = jax.tree.map(lambda index: np.where(index < 0, index, first + index), bucket.examples.index)
        return bucket.replace(examples=bucket.examples.replace(index=index))

    return batch.replace(buckets=tuple(map(renumbered, batch.buckets)))


def open_corpus(
    data: Dataset | Shards, change: Callable[[Dataset], Dataset], devices: Sequence[Any] | None, resources: ExitStack
) -> Corpus:
    """The data with `change` made to each part, for training on some or by default all of this process's devices."""
    devices = jax.local_devices() if devices is None else devices
    is_own = isinstance(devices, Sequence) and all(device in jax.local_devices() for device in devices)
    if not is_own or not devices or len(set(devices)) < len(devices):
        raise InputError("devices must be a list of some of jax.local_devices()")
    if isinstance(data, Dataset):
        return Corpus(change(data), devices, resources)
    if not isinstance(data, Shards):
        raise InputError("the data must be an emjax.Dataset or emjax.Shards; emjax.read(path) reads a file")
    if len(set(counts := processes.gather(partial(len, data)))) > 1:
        raise InputError(f"every process needs the same list of all the shards, but they list {counts}")
    return ShardedCorpus(lambda number: change(data[number]), len(data), devices, resources)
