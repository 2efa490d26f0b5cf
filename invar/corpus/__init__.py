"""The corpus format: WebDataset shards of pairs, their sidecars, and a manifest."""

from invar.corpus.manifest import SPLITS, Corpus
from invar.corpus.sample import Damaged, Pair, Sample
from invar.corpus.shard import Shard, write_shard

__all__ = ["SPLITS", "Corpus", "Damaged", "Pair", "Sample", "Shard", "write_shard"]
