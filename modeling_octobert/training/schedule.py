"""The order of a whole run's examples."""

import random

import numpy as np
from torch.utils.data import Dataset, get_worker_info

from .examples import PaperExamples, TextExamples, TrainingExample
from .signals import obey_parent_only

_POOL_BATCHES = 20  # are sorted by length together, to save padding


class Schedule(Dataset[TrainingExample]):
    """Every example of every step, to be read in order.

    An example, with its masking and crop, follows from the seed and its place alone. So a resumed run sees what an
    unbroken one does, and the same global batches arise on any number of processes and workers.
    """

    def __init__(self, examples: TextExamples | PaperExamples, batch_size: int, steps: int, seed: int) -> None:
        self.examples = examples
        self.batch_size = batch_size
        self.steps = steps
        self.seed = seed
        self.steps_per_epoch = -(-len(examples.lengths) // batch_size)
        self._epoch, self._batches = -1, np.empty(0)

    def __len__(self) -> int:
        return self.steps * self.batch_size

    def __getitem__(self, place: int) -> TrainingExample:
        if get_worker_info():  # the Trainer has no hook for a worker's start
            obey_parent_only()
        step, slot = divmod(place, self.batch_size)
        epoch, batch = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch, self._batches = epoch, self._shuffle(epoch)
        return self.examples.get(int(self._batches[batch, slot]), step, random.Random(f"{self.seed}/{place}"))

    def used(self) -> list[int]:
        """The examples that the run takes at all, in the order of the data."""
        return np.unique(self._shuffle(0)[: self.steps]).tolist()

    def _shuffle(self, epoch: int) -> np.ndarray:
        rng, lengths = np.random.default_rng([self.seed, epoch]), self.examples.lengths
        # The last batch is filled up from the first examples.
        order = np.resize(rng.permutation(len(lengths)), self.steps_per_epoch * self.batch_size)
        pools = np.arange(len(order)) // (_POOL_BATCHES * self.batch_size)
        return rng.permutation(order[np.lexsort((lengths[order], pools))].reshape(-1, self.batch_size))
