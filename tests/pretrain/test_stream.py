from unittest import mock

import torch
from hypothesis import given
from hypothesis import strategies as st

from invar.corpus import Shard
from invar.pretrain.stream import Batches, Order, stream


@given(st.lists(st.integers(1, 9), min_size=1, max_size=12), st.integers(0, 99))
def test_every_epoch_visits_every_sample_once(counts, seed):
    shards = [Shard(str(i), "train", count, 0, "", {}) for i, count in enumerate(counts)]
    everything = sorted((shard.name, i) for shard in shards for i in range(shard.count))
    order, total = Order(shards, seed), sum(counts)
    with mock.patch("invar.pretrain.stream.SHARDS_PER_WINDOW", 3):
        for epoch in range(2):
            places = [order[epoch * total + position] for position in range(total)]
            assert sorted((shard.name, i) for shard, i in places) == everything


def test_ranks_share_out_the_batch_that_one_process_would_see(corpus, tiny):
    whole = Batches(corpus, tiny(), 0, 1)[5]
    halves = [Batches(corpus, tiny(), rank, 2)[5] for rank in range(2)]
    assert halves[0].keys + halves[1].keys == whole.keys
    assert torch.equal(torch.cat([half.draws for half in halves]), whole.draws)
    assert torch.equal(torch.cat([half.randomized for half in halves]), whole.randomized)


def test_workers_change_nothing_and_only_train_is_read(corpus, tiny):
    alone, shared = (
        [
            key
            for batch in stream(batches, range(16), workers, torch.device("cpu"))
            for key in batch.keys
        ]
        for batches, workers in ((Batches(corpus, tiny(), 0, 1), count) for count in (0, 2))
    )
    assert alone == shared
    assert set(alone[:32]) == {sample.key for sample in corpus.samples("train", 99)}
    assert alone[:32] != alone[32:]
