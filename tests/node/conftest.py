"""End-to-end tests that are too slow for `make test`: `make test-node`."""

from tests.e2e.conftest import cluster, fault, sandbox  # noqa: F401
