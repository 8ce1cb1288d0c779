"""The controller's own Prometheus metrics."""

from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

REQUEST_SECONDS = Histogram(
    "dpl_request_seconds", "Time until the response began", ["method", "route", "status"], registry=REGISTRY
)
RECONCILED_AT = Gauge(
    "dpl_reconciled_timestamp_seconds", "When the database and Ray last agreed", registry=REGISTRY
)
