import gc
import pickle
import runpy
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from devices.conformance import check_driver
from devices.dask.device_thread import STILL_BUSY
from devices.onnxruntime.ort_driver import OnnxRuntimeDriver
from partitioner import PreparedCache, compile_model, load_model
from partitioner.errors import DeviceFailed, InvalidSystem
from partitioner.tuning import tune
from tests.devices.dask.cluster import Cluster, eventually
from tests.devices.plugins import EXAMPLE, install
from tests.partitioner.formats.tflite.models import recurrent
from tests.partitioner.runtime.decoders import decoder, greedy
from tests.partitioner.runtime.test_sessions import RNN, STATE, check, frames, zeros
from tests.support import FAST, assert_same, chain, loaded, noise, parse_onnx, system_of, unsplit

distributed = pytest.importorskip("distributed")

from devices.dask.connection import Connection  # noqa: E402

MODEL = chain(["Relu", "Neg", "Tanh"])
INPUTS = {"x": noise(2, 8)}


class Sticky(OnnxRuntimeDriver):
    """Waits in `prepare` or in `close`, if the file that its description names says so."""

    def prepare(self, sub_model, options):
        self.wait("prepare")
        inner = super().prepare(sub_model, options)
        return SimpleNamespace(run=inner.run, close=lambda: self.wait("close"))

    def wait(self, stage):
        flag = Path(self.spec.description)
        if flag.exists() and flag.read_text() == stage:
            flag.write_text("stuck")
            eventually(lambda: not flag.exists())


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    drivers = {"trapdoor": "tests.devices.plugins:Trapdoor", "sticky": f"{__name__}:Sticky"}
    path = install(folder, **drivers)
    with Cluster(folder, path=path) as started:
        started.start_scheduler()
        started.start_workers(left=[], right=["--resources", "npu=1"])
        yield started


def remote(address, fields=None, **options):
    options = {"scheduler": address, "connect_timeout_s": 60} | options
    spec = {"name": "far", "driver": "dask", "performance": FAST, "options": options}
    return system_of(spec | (fields or {}))


def far_first(model, system, **keywords):
    return compile_model(loaded(model), system, strategy="priority", **keywords)


def on_workers(cluster, function):
    with distributed.Client(cluster.address, set_as_default=False) as client:
        return list(client.run(function).values())


def test_it_passes_the_conformance_kit(cluster):
    result = check_driver(remote(cluster.address, worker="left").driver("far"))
    assert result.failures == []
    assert {outcome.status for outcome in result.outcomes} == {"passed"}


def test_a_model_too_large_for_either_worker_runs_across_both(cluster, capsys):
    example = runpy.run_path(str(EXAMPLE.parent / "two_workers.py"))
    example["demonstrate"](cluster.address, ["left", "right"])
    printed = capsys.readouterr().out
    assert "ran on board-left" in printed and "ran on board-right" in printed
    assert "ran on cpu" not in printed


def test_a_resource_chooses_the_worker_whose_driver_runs_vendor_operations(cluster):
    ops = {"ops": ["acme:SoftClip", "Softmax"]}
    system = remote(cluster.address, ops, resource="npu", driver="acme")
    compiled = compile_model(load_model(EXAMPLE / "model.json"), system)
    # The system file allows Softmax, and the driver on the worker refuses it.
    assert [step.device for step in compiled.plan.steps] == ["cpu", "far", "cpu"]
    powers = np.exp(6 * np.tanh(np.array([[4, 6]]) / 6))
    np.testing.assert_allclose(
        compiled.run({"x": np.ones((1, 2), "f4")})["y"], powers / powers.sum(), rtol=1e-5
    )
    holders = on_workers(
        cluster,
        lambda dask_worker: [
            dask_worker.name
            for actor in dask_worker.state.actors.values()
            if actor._spec.driver == "acme"
        ],
    )
    assert sorted(holders) == [[], ["right"]]


def test_a_driver_that_could_not_be_asked_in_planning_is_asked_before_it_prepares(
    cluster, monkeypatch
):
    call, missed = Connection.call, []

    def miss_the_first_question(self, timeout, method, *arguments):
        if method == "refusals" and not missed:
            missed.append(method)
            raise DeviceFailed("no answer")
        return call(self, timeout, method, *arguments)

    monkeypatch.setattr(Connection, "call", miss_the_first_question)
    system = remote(cluster.address, resource="npu", driver="acme")
    with pytest.raises(DeviceFailed, match="it refuses 'o0': has no kernel for Softmax"):
        far_first(chain(["Softmax"]), system, fallback=False)


def test_weights_travel_once_and_leave_with_their_steps(cluster, monkeypatch):
    sent, call = [], Connection.call

    def counting(self, timeout_s, method, *arguments):
        sent.append(len(pickle.dumps(arguments)))
        return call(self, timeout_s, method, *arguments)

    monkeypatch.setattr(Connection, "call", counting)
    weights = noise(256, 256)
    model = parse_onnx(
        "g (float[n,256] x) => (float[n,256] y) { a = MatMul(x, w) b = Tanh(a) y = MatMul(b, w) }",
        w=weights,
    )
    system = remote(cluster.address, {"ops": ["MatMul"]}, worker="left")
    cache = PreparedCache(max_idle=0)
    with far_first(model, system, shapes={"x": (1, 256)}, fallback=False, cache=cache) as compiled:
        assert [step.device for step in compiled.plan.steps] == ["far", "cpu", "far"]
        for inputs in ({"x": noise(rows, 256)} for rows in (1, 1, 2)):
            assert_same(compiled.run(inputs), unsplit(model, inputs))
        assert weights.nbytes < sum(sent) < 1.2 * weights.nbytes
        assert sum(on_workers(cluster, _weights_held())) == 1
    del compiled
    gc.collect()
    eventually(lambda: not sum(on_workers(cluster, _weights_held())))


def _weights_held():
    return lambda dask_worker: sum(
        len(actor._held)
        for actor in dask_worker.state.actors.values()
        if actor._spec.ops == ["MatMul"]
    )


def test_tuning_measures_the_link_rather_than_trust_the_file(cluster):
    system = remote(cluster.address, {"ops": ["Relu", "Neg"]}, worker="left")
    result = tune(loaded(MODEL), system, seconds=0.01)
    costs = result.costs.devices["far"]
    assert costs.overhead.launch_us > 0 and costs.operations_us.keys() == {"o0", "o1"}
    assert {"all on cpu", "most on far"} <= {f.label for f in result.finalists if f.timing}


def behind_a_trapdoor(cluster, flag, **options):
    fields = {"description": str(flag), "ops": ["Neg"]}
    return far_first(MODEL, remote(cluster.address, fields, driver="trapdoor", **options))


def causes(compiled):
    result = compiled.execute(INPUTS)
    assert_same(result.outputs, unsplit(MODEL, INPUTS))
    return [fallback.cause for fallback in result.report.fallbacks]


def test_a_worker_killed_mid_run_means_fallback_until_it_returns(cluster, tmp_path):
    flag = tmp_path / "wait"
    compiled = behind_a_trapdoor(cluster, flag, worker="right")
    assert causes(compiled) == []
    flag.touch()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(causes, compiled)
        eventually(flag.read_text)
        cluster.kill("right")
        assert "worker 'right' was lost" in running.result(120)[0]
    flag.unlink()
    eventually(
        lambda: "no worker is named 'right'; the scheduler has 'left'" in causes(compiled)[0]
    )
    cluster.start_workers(right=["--resources", "npu=1"])
    eventually(lambda: not causes(compiled))
    assert [step.device for step in compiled.execute(INPUTS).report.steps] == ["cpu", "far", "cpu"]


def test_state_that_a_restarted_worker_has_lost_is_an_error(cluster):
    model, inputs = load_model(recurrent().content()), {"x": noise(1, 4)}
    system = remote(cluster.address, worker="left")
    compiled = compile_model(model, system, strategy="priority")
    first = compiled.execute(inputs)
    assert first.report.steps[0].device == "far"
    cluster.kill("left")
    cluster.start_workers(left=[])
    # A step without state finds the worker first, so that the next call is not the one to fail.
    probe = far_first(MODEL, system)
    eventually(lambda: not probe.execute(INPUTS).report.fallbacks)
    with pytest.raises(
        DeviceFailed, match="the worker has been away, and the step's state is lost"
    ):
        compiled.run(inputs)
    compiled.reset_state()
    assert_same(compiled.run(inputs), first.outputs)


def test_a_worker_that_fails_or_hangs_costs_one_run(cluster, tmp_path):
    flag = tmp_path / "wait"
    compiled = behind_a_trapdoor(cluster, flag, worker="left", run_timeout_s=1)
    flag.write_text("fail")
    assert causes(compiled) == ["the chip is too hot"]
    flag.write_text("")
    assert "no answer in 1 s" in causes(compiled)[0]
    flag.unlink()
    eventually(lambda: not causes(compiled))


def test_a_stuck_step_holds_up_neither_its_neighbours_nor_the_next_run(cluster, tmp_path):
    flag, patient = tmp_path / "wait", {"worker": "left", "run_timeout_s": 600}
    stuck = behind_a_trapdoor(cluster, flag, worker="left", run_timeout_s=1)
    # With an actor of its own, as another process would have.
    same_device = behind_a_trapdoor(cluster, flag, **patient)
    neighbour = behind_a_trapdoor(cluster, tmp_path / "never", **patient)
    flag.touch()
    try:
        with ThreadPoolExecutor(2) as threads:
            first = threads.submit(causes, stuck)
            eventually(flag.read_text)
            queued = threads.submit(causes, same_device)
            assert causes(neighbour) == []
            assert first.result(120) == ["it gave no answer in 1 s"]
            assert queued.result(120) == [STILL_BUSY]
        assert causes(stuck) == causes(same_device) == [STILL_BUSY]
        assert causes(neighbour) == []
        assert causes(behind_a_trapdoor(cluster, tmp_path / "new", **patient)) == []
        newcomer = behind_a_trapdoor(cluster, flag, worker="left")
        assert causes(newcomer) == [STILL_BUSY]
    finally:
        flag.unlink()
    eventually(lambda: not causes(stuck) and not causes(same_device) and not causes(newcomer))


@pytest.mark.parametrize("stage", ["prepare", "close"])
def test_runs_do_not_keep_waiting_for_a_device_stuck_between_runs(cluster, tmp_path, stage):
    flag = tmp_path / "wait"
    fields = {"description": str(flag), "ops": ["Neg"]}
    system = remote(cluster.address, fields, driver="sticky", worker="left", run_timeout_s=1)
    compiled, other = far_first(MODEL, system), chain(["Neg", "Neg"])
    closing = far_first(other, system, cache=PreparedCache(max_idle=0))
    assert causes(compiled) == []
    flag.write_text(stage)
    with ThreadPoolExecutor(1) as thread:
        try:
            if stage == "close":
                closing.close()
            else:
                thread.submit(far_first, chain(["Neg"]), system)
            eventually(lambda: flag.read_text() == "stuck")
            assert causes(compiled)
            eventually(lambda: causes(compiled) == [STILL_BUSY])
            if stage == "close":
                late = far_first(chain(["Neg"] * 3), system).execute(INPUTS)
                assert [fallback.cause for fallback in late.report.fallbacks] == [STILL_BUSY]
        finally:
            flag.unlink()
    eventually(lambda: not causes(compiled))


def test_a_frozen_worker_costs_one_run_and_keeps_its_steps(cluster, tmp_path, monkeypatch):
    compiled = behind_a_trapdoor(cluster, tmp_path / "never", worker="left", run_timeout_s=1)
    monkeypatch.setattr("devices.dask.dask_driver._RemoteStep._prepare", None)
    cluster.processes["left"].send_signal(signal.SIGSTOP)
    try:
        assert causes(compiled) == ["it gave no answer in 1 s"]
        assert causes(compiled) == [STILL_BUSY]
    finally:
        cluster.processes["left"].send_signal(signal.SIGCONT)
    eventually(lambda: not causes(compiled))


def test_a_frozen_workers_other_devices_do_not_wait_out_their_own_limits(cluster, tmp_path):
    first = behind_a_trapdoor(cluster, tmp_path / "one", worker="left", run_timeout_s=1)
    patient = {"worker": "left", "run_timeout_s": 600, "connect_timeout_s": 5}
    neighbour = behind_a_trapdoor(cluster, tmp_path / "two", **patient)
    cluster.processes["left"].send_signal(signal.SIGSTOP)
    try:
        assert causes(first) == ["it gave no answer in 1 s"]
        assert causes(neighbour) == causes(neighbour) == [STILL_BUSY]
    finally:
        cluster.processes["left"].send_signal(signal.SIGCONT)
    eventually(lambda: not causes(first) and not causes(neighbour))


def test_a_devices_thread_ends_with_its_last_client(cluster, tmp_path):
    def lanes():
        return {
            each.native_id for each in threading.enumerate() if each.name == "hetplan-device-thread"
        }

    before = set().union(*on_workers(cluster, lanes))
    system = remote(cluster.address, {"description": str(tmp_path)}, worker="left")
    compiled = far_first(MODEL, system, cache=PreparedCache(max_idle=0), fallback=False)
    assert causes(compiled) == []
    (own,) = set().union(*on_workers(cluster, lanes)) - before
    del compiled, system

    def has_ended():
        # Closing the steps leaves garbage of its own, for a later collection.
        gc.collect()
        return own not in set().union(*on_workers(cluster, lanes))

    eventually(has_ended)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"resource": "tpu"}, "no worker has the resource 'tpu'"),
        ({"worker": "left", "driver": "acmee"}, "unknown driver 'acmee'; did you mean 'acme'"),
        ({"worker": "left", "options": {"thread": 1}}, "did you mean 'threads'"),
    ],
)
def test_a_device_that_cannot_start_says_why(cluster, options, cause):
    with pytest.raises(DeviceFailed, match=cause):
        far_first(MODEL, remote(cluster.address, **options), fallback=False)


def test_without_its_scheduler_the_plan_avoids_the_device():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unanswered.getsockname()[1]}"
        compiled = far_first(MODEL, remote(address, worker="left", connect_timeout_s=0.3))
    assert [(event.device, event.scope) for event in compiled.fallbacks] == [("far", "replanned")]
    assert address in causes(compiled)[0]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make certificates")
def test_tls_admits_only_the_right_certificate(tmp_path):
    def certificate(name):
        cert, key = str(tmp_path / f"{name}.pem"), str(tmp_path / f"{name}.key")
        request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
        command = ["openssl", *request, "-out", cert, "-keyout", key]
        subprocess.run(command, check=True, capture_output=True)
        return {"ca_file": cert, "cert": cert, "key": key}

    tls = certificate("cluster")
    flags = ["--tls-ca-file", tls["ca_file"], "--tls-cert", tls["cert"], "--tls-key", tls["key"]]
    with Cluster(tmp_path, "--protocol", "tls", *flags) as secured:
        secured.start_scheduler()
        secured.start_workers(only=[])
        assert secured.address.startswith("tls://")
        compiled = far_first(MODEL, remote(secured.address, worker="only", tls=tls), fallback=False)
        assert causes(compiled) == []
        stranger = certificate("stranger") | {"ca_file": tls["ca_file"]}
        system = remote(secured.address, worker="only", tls=stranger, connect_timeout_s=1)
        with pytest.raises(DeviceFailed):
            far_first(MODEL, system, fallback=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "one of `worker`"),
        ({"worker": "a", "resource": "npu"}, "one of `worker`"),
        ({"worker": "a", "tls": {"ca_file": "a", "cert": "b"}}, "starts with tls://"),
    ],
)
def test_options_that_disagree_are_refused_before_connecting(options, message):
    with pytest.raises(InvalidSystem, match=message):
        remote("tcp://127.0.0.1:1", **options)


@pytest.mark.parametrize("fused", [True, False])
def test_each_worker_keeps_its_part_of_a_cache(cluster, fused, monkeypatch):
    def far(worker):
        options = {"scheduler": cluster.address, "connect_timeout_s": 60, "worker": worker}
        return {"name": worker, "driver": "dask", "performance": FAST, "options": options}

    model, prompt = decoder(fused), [5, 6, 7]
    graph, system = loaded(model), system_of(far("left"), far("right"))
    pins = {graph.producers[f"present.{n}.key"].name: d for n, d in enumerate(("left", "right"))}
    compiled = compile_model(graph, system, context=200, pins=pins, fallback=False, effort=0.1)
    assert {each.device for each in compiled.plan.state} == {"left", "right"}
    sent, call = [], Connection.call

    def counted(self, timeout_s, method, *arguments):
        sent.append(len(pickle.dumps(arguments)))
        return call(self, timeout_s, method, *arguments)

    first, second = (compiled.generate(prompt, max_tokens=12) for _ in range(2))
    tokens = [next(first), next(second)]
    monkeypatch.setattr(Connection, "call", counted)
    tokens += [token for pair in zip(first, second, strict=True) for token in pair]
    assert tokens[::2] == tokens[1::2] == greedy(model, prompt, 12)
    assert max(sent) < min(each.bytes for each in compiled.plan.state) / 8


def test_a_session_whose_worker_was_away_says_that_its_state_is_lost(cluster):
    system = remote(cluster.address, {"description": "for a session"}, worker="left")
    session = far_first(RNN, system, shapes={"x": (2, 8)}, state=STATE).session()
    check(session, RNN, frames(3), zeros(2, 8))
    check(session, RNN, frames(2), session.state["h"])
    system.driver("far")._link.connection()._broken = True
    with pytest.raises(DeviceFailed, match="state is on a worker, and is lost"):
        session.run(frames(1)[0])
    session.reset()
    check(session, RNN, frames(3), zeros(2, 8))
