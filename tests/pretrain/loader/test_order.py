from collections import Counter
from fractions import Fraction
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from invar import InvarError
from invar.pretrain.loader.batches import load_batches
from invar.pretrain.loader.sampler import ShuffledOrder, WeightedInterleave
from tests.pretrain.tools import bare_shards, batches_of, keys_of


@given(st.lists(st.integers(0, 9), min_size=1, max_size=12).filter(any), st.integers(0, 99))
def test_every_epoch_visits_every_sample_once_and_a_window_at_a_time(counts, seed):
    everything = [(shard, i) for shard, count in enumerate(counts) for i in range(count)]
    order = ShuffledOrder(counts, seed)
    total = sum(counts)
    with mock.patch("invar.pretrain.loader.sampler.SHARDS_PER_WINDOW", 3):
        for epoch in range(2):
            positions = range(epoch * total, (epoch + 1) * total)
            assert sorted(order[position] for position in positions) == everything
            for position in positions:
                shards, end = order.window(position)
                assert order[position][0] in shards
                assert len(shards) <= 3
                assert position < end <= positions.stop


@given(st.lists(st.integers(1, 20), min_size=1, max_size=5))
def test_a_mix_keeps_to_its_weights_at_every_moment_and_skips_no_place(weights):
    mix = WeightedInterleave(list(map(Fraction, weights)))
    taken = Counter()
    for position in range(2 * sum(weights)):
        source, place = mix[position]
        assert place == taken[source]
        taken[source] += 1
        for index, weight in enumerate(weights):
            assert abs(taken[index] - (position + 1) * weight / sum(weights)) < len(weights)
    assert [taken[index] for index in range(len(weights))] == [2 * weight for weight in weights]


@pytest.mark.parametrize("counts", [[28], [1, 20, 0, 7]], ids=["one shard", "uneven shards"])
def test_ranks_and_their_workers_are_disjoint_and_cover_the_corpus(tmp_path, corpus, tiny, counts):
    keys = bare_shards(tmp_path, corpus, counts)
    config = tiny({"batch_size": 7})
    seen = [
        key
        for rank in range(3)
        for batch in load_batches(
            batches_of(config, tmp_path, rank=rank, ranks=3), range(4), 2, torch.device("cpu")
        )
        for key in batch.keys
    ]
    assert sorted(seen) == sorted(keys)


def test_ranks_share_out_the_batch_that_one_process_would_see(corpus, tiny):
    whole = batches_of(tiny(), corpus.folder)[5]
    parts = [batches_of(tiny(), corpus.folder, rank=rank, ranks=3)[5] for rank in range(3)]
    assert [key for part in parts for key in part.keys] == whole.keys
    for field in range(3):
        assert torch.equal(torch.cat([part[field] for part in parts]), whole[field])


def test_only_train_is_read_and_each_epoch_has_its_own_order(corpus, tiny):
    keys = keys_of(tiny(), corpus.folder, steps=16)
    assert set(keys) == set(keys[:32]) == {sample.key for sample in corpus.samples("train", 99)}
    assert keys[:32] != keys[32:]


def test_corpora_mix_by_size_or_by_weight(tmp_path, corpus, tiny):
    a, b = (bare_shards(tmp_path / name, corpus, [n]) for name, n in (("a", 20), ("b", 4)))
    data = tmp_path / "a", tmp_path / "b"
    assert sorted(keys_of(tiny(), *data, steps=6)) == sorted(a + b)
    keys = keys_of(tiny({"data.weights": "0.25, 0.75"}), *data, steps=20)
    assert Counter(keys) == dict.fromkeys(a, 1) | dict.fromkeys(b, 15)
    with pytest.raises(InvarError, match="one for each corpus"):
        batches_of(tiny({"data.weights": "[1, 2, 3]"}), *data)
