"""End-to-end tests of the agent that are too slow for `make test`: `make test-node`."""

from tests.e2e.conftest import cluster, fault, sandbox  # noqa: F401
