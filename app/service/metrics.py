"""What /metrics reports."""

from __future__ import annotations

from collections.abc import Callable
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from .clients import Fate
from .workers.state import WorkerReport

_BUCKETS = (1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100)
# Clients name the devices of their own systems, and must not be able to add series without end.
_MAX_DEVICE_LABELS = 100


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"hetplan_{name}", text, labels, registry=registry)

        def histogram(name: str, text: str, *labels: str) -> Histogram:
            return Histogram(f"hetplan_{name}", text, labels, registry=registry, buckets=_BUCKETS)

        self._requests = counter("requests", "Requests answered.", "method", "route", "status")
        self._request_seconds = histogram("request_seconds", "Time to answer.", "route")
        self._step_seconds = histogram(
            "step_seconds",
            "Measured time of a step. A simulated device's is this processor's.",
            *("device", "simulated"),
        )
        self._fallbacks = counter("fallbacks", "Steps that the host took over.", "device")
        self._abandoned = counter(
            "abandoned_requests", "Requests whose client went, by what became of the work.", "work"
        )
        for fate in get_args(Fate):
            self._abandoned.labels(fate)
        self._cache = {
            "hit": counter("cache_hits", "Plans and steps found prepared.", "cache"),
            "miss": counter("cache_misses", "Plans and steps that had to be prepared.", "cache"),
        }
        for lookups in self._cache.values():
            for cache in ("plan", "step"):
                lookups.labels(cache)
        self._devices: set[str] = set()

    def gauge(self, name: str, text: str, read: Callable[[], float]) -> None:
        Gauge(f"hetplan_{name}", text, registry=self.registry).set_function(read)

    def note_request(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests.labels(method, route, status).inc()
        self._request_seconds.labels(route).observe(seconds)

    def note_abandoned(self, fate: Fate) -> None:
        self._abandoned.labels(fate).inc()

    def note_usage(self, usage: WorkerReport) -> None:
        for device, simulated, wall_us, left in usage["steps"]:
            labels = self._label(device), "true" if simulated else "false"
            self._step_seconds.labels(*labels).observe(wall_us / 1e6)
            if left is not None:
                self._fallbacks.labels(self._label(left)).inc()
        for event, count in usage["counts"].items():
            cache, _, outcome = event.partition("_")
            self._cache[outcome].labels(cache).inc(count)

    def _label(self, device: str) -> str:
        if len(self._devices) < _MAX_DEVICE_LABELS:
            self._devices.add(device)
        return device if device in self._devices else "other"
