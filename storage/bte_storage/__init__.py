"""The Parquet lake: publish, scan, check and query."""

from bte_storage.lake import Lake
from bte_storage.shards import Shard
from bte_storage.study import Study

__all__ = ["Lake", "Shard", "Study"]
