import pytest

from partitioner.tuning import timing


@pytest.mark.parametrize(("rival_s", "turns"), [(0.55, 20), (0.9, 5)])
def test_a_close_race_goes_on_for_longer(monkeypatch, rival_s, turns):
    runs = []
    monkeypatch.setattr(timing, "perf_counter", lambda: sum(runs))
    jobs = {"leader": lambda: runs.append(0.5), "rival": lambda: runs.append(rival_s)}
    timings, _ = timing.time_in_turns(jobs, seconds=1, race=True)
    assert timings["leader"].us == pytest.approx(0.5e6)
    assert runs.count(0.5) == 1 + turns
