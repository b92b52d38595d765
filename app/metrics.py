"""Prometheus metrics. Each replica counts its own, and a scrape asks them all."""

from collections.abc import Iterable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest
from prometheus_client.registry import Collector
from ray import serve

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_SHARES = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 1)


class _ReplicaMetrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()

    def snapshot(self) -> list[Metric]:
        """Labelled with the replica, so that no series falls when one is replaced."""
        replica = {"replica": serve.get_replica_context().replica_id.unique_id}
        families = list(self.registry.collect())
        for family in families:
            samples = (sample for sample in family.samples if not sample.name.endswith("_created"))
            family.samples = [sample._replace(labels=sample.labels | replica) for sample in samples]
        return families


class IngressMetrics(_ReplicaMetrics):
    def __init__(self) -> None:
        super().__init__()
        registry = self.registry
        self.audio_seconds = Counter("earful_audio_seconds", "Audio transcribed.", registry=registry)
        self.errors = Counter("earful_errors", "Requests and files that failed.", ["code"], registry=registry)
        self.request_seconds = Histogram(
            "earful_request_seconds", "From a request's headers to its last byte.", buckets=_SECONDS, registry=registry
        )
        self.requests = Gauge("earful_requests_in_progress", "Requests taken on and not answered.", registry=registry)
        self.streams = Gauge("earful_live_streams", "Open WebSockets.", registry=registry)


class ModelMetrics(_ReplicaMetrics):
    def __init__(self) -> None:
        super().__init__()
        self.batch_fill = Histogram(
            "earful_batch_fill", "The share of its budget that a batch fills.", buckets=_SHARES, registry=self.registry
        )
        self.queue_seconds = Histogram(
            "earful_queue_seconds", "The wait for a place in a batch.", buckets=_SECONDS, registry=self.registry
        )


class _Merged(Collector):
    def __init__(self, snapshots: Iterable[list[Metric]]) -> None:
        self._families: dict[str, Metric] = {}
        for family in (family for snapshot in snapshots for family in snapshot):
            if (first := self._families.setdefault(family.name, family)) is not family:
                first.samples += family.samples

    def collect(self) -> Iterator[Metric]:
        return iter(self._families.values())


def exposition(snapshots: Iterable[list[Metric]]) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Merged(snapshots))
    return generate_latest(registry)
