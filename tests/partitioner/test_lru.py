from partitioner.lru import LruCache


def test_the_least_recently_used_goes_first():
    cache = LruCache(max_count=2)
    cache.put("a", 1, size_bytes=10)
    cache.put("b", 2, size_bytes=20)
    assert cache.get("a") == 1
    cache.put("c", 3, size_bytes=40)
    assert (cache.get("b"), cache.values(), cache.size_bytes) == (None, [1, 3], 50)
    assert cache.discard(lambda value: value == 3)
    assert not cache.discard(lambda _: False, used_before=cache.oldest_use)
    assert cache.discard(lambda _: False, used_before=cache.oldest_use + 1)
    assert not cache
