import gc

import pytest

from partitioner.collector import collecting_rarely


def test_the_threshold_comes_back_after_nested_uses_and_an_error():
    usual = gc.get_threshold()
    with pytest.raises(KeyError), collecting_rarely():
        with collecting_rarely():
            pass
        assert gc.isenabled()
        assert gc.get_threshold()[0] > usual[0]
        raise KeyError
    assert gc.get_threshold() == usual


def test_a_collector_that_was_switched_off_stays_off():
    usual = gc.get_threshold()
    gc.set_threshold(0)
    try:
        with collecting_rarely():
            assert gc.get_threshold()[0] == 0
    finally:
        gc.set_threshold(*usual)
