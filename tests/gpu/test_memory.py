"""The very checks that `make test` makes on the simulated driver."""

from tests.limiter.test_memory import *  # noqa: F403
