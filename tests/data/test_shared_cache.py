"""Several hosts that encode the same rows through one cache."""

import collections
import dataclasses
import itertools
import random

import numpy as np
import pytest

from mixmatch_jax.data.encoders import TextEncoder
from mixmatch_jax.data.features.cache import VectorCache, cached
from mixmatch_jax.models.extractor import Extractor
from mixmatch_jax.runtime.prefetch import prefetch

TOWER = Extractor("tower", 0, 1)


class CacheInMemory(dict):
    def __bool__(self):
        return True

    def read(self, extractor, key):
        return self.get(key)

    def write(self, extractor, key, values):
        self[key] = values

    def trim(self):
        pass


@pytest.fixture
def encoded(monkeypatch):
    """The keys in the order that hosts began to encode them."""
    seeds = itertools.count()
    monkeypatch.setattr(random, "SystemRandom", lambda: random.Random(next(seeds)))
    return []


def host(count, cache, encoded):
    """A simulated host, which works ahead like a tower. An item's vector is its number."""

    def compute(missing):
        taken = (encoded.extend(keys) or keys for keys in missing.batches(missing, 3))
        for keys in prefetch(list, taken, threads=1):
            yield from ((key, np.array([[missing[key]]])) for key in keys)

    items = {str(number): number for number in range(count)}
    return cached(TOWER, items, compute, 1, cache, progress_label=None)


def take_turns(hosts):
    """Starts every host, lets them yield in turn, and returns what each one yielded."""
    results = [list(itertools.islice(each, 1 + place)) for place, each in enumerate(hosts)]
    for turn in itertools.zip_longest(*hosts):
        for own, result in zip(results, turn, strict=True):
            own += [result] if result else []
    return results


def numbers(results):
    assert all(features.item() == int(key) for key, features in results)
    return [int(key) for key, _ in results]


def test_a_host_alone_keeps_to_the_order_and_mends_a_damaged_entry(tmp_path, encoded):
    cache = VectorCache(tmp_path)
    assert numbers(list(host(20, cache, encoded))) == list(range(20))
    next(tmp_path.glob("*/7")).write_bytes(b"damaged")
    for _ in range(2):
        assert sorted(numbers(list(host(20, cache, encoded)))) == list(range(20))
    assert encoded == [*map(str, range(20)), "7"]


def test_hosts_encode_each_item_about_once_though_one_dies(encoded):
    count, cache = 5000, CacheInMemory()
    hosts = [host(count, cache, encoded) for _ in range(4)]
    hosts[0] = itertools.islice(hosts[0], 200)
    for results in take_turns(hosts)[1:]:
        assert sorted(numbers(results)) == list(range(count))
    print(f"{len(encoded):,} encodings of {count:,} items")
    assert len(encoded) < 1.05 * count


def test_towers_share_the_work(text_tower, tmp_path, monkeypatch):
    encoder, times = TextEncoder(str(text_tower)), collections.Counter()
    inputs = encoder._inputs
    monkeypatch.setattr(encoder, "_inputs", lambda items: times.update(items) or inputs(items))
    monkeypatch.setattr(encoder, "_tokens_per_device", 1)
    items = {str(number): f"dog {number}" for number in range(400)}
    hosts = [encoder.encoded(items, VectorCache(tmp_path), quiet=True) for _ in range(2)]
    first, second = map(dict, take_turns(hosts))
    assert first.keys() == second.keys() == items.keys()
    assert all(np.array_equal(first[key], second[key]) for key in items)
    assert times.total() < 1.5 * len(items)


def test_each_kind_of_regions_has_entries_of_its_own(tmp_path):
    cache = VectorCache(tmp_path)
    changes = {}, {"objects": 4}, {"objects": 9}, {"grid": 4}, {"grid": 4, "whole_picture": True}
    kinds = [dataclasses.replace(TOWER, **change) for change in changes]
    for value, kind in enumerate(kinds):
        cache.write(kind, "key", np.array([value]))
    assert [cache.read(kind, "key").item() for kind in kinds] == [0, 1, 2, 3, 4]
