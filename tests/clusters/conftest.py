"""Tests against real schedulers. `make test-clusters` runs them, and `make test` does not."""

import pytest

from support.namespace import can_make_namespace


@pytest.fixture(scope="session", autouse=True)
def _namespaces(need):
    need(can_make_namespace(), "root, with unshare, nsenter, setpriv and ip, to make a namespace")
