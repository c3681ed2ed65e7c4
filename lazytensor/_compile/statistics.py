"""Counts of the work that caching is meant to save."""

from typing import NamedTuple

from codegen.backends import cache


class CacheInfo(NamedTuple):
    traces: int
    compiles: int
    disk_hits: int


def count_trace() -> None:
    cache.counts["traces"] += 1


def cache_info() -> CacheInfo:
    """How many functions this process has traced, compiled, and found compiled on disk."""
    return CacheInfo(*(cache.counts[name] for name in CacheInfo._fields))
