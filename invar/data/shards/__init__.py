"""The corpus format: WebDataset shards of pairs, their sidecars, and a manifest."""

from invar.data.shards.manifest import SPLITS, Corpus
from invar.data.shards.sample import CorruptDataError, RenderedPair, Sample
from invar.data.shards.shard import Shard, write_shard

__all__ = ["SPLITS", "Corpus", "CorruptDataError", "RenderedPair", "Sample", "Shard", "write_shard"]
