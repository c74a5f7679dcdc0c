import threading
import time

import pytest

from planktonray.cluster import session
from planktonray.cluster.session import Cluster


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(session, "allowed_cpus", lambda: 2)
    monkeypatch.setattr(Cluster, "is_asleep", True)
    return Cluster("local")


def test_threads_work_side_by_side_and_keep_the_order(two_cores):
    def late_if_even(both, item):
        both.wait(30)
        time.sleep(0.05 * (item % 2 == 0))
        return item

    assert list(two_cores.map_threaded(late_if_even, threading.Barrier(2), range(4))) == [0, 1, 2, 3]


def test_an_error_drops_the_work_that_has_not_begun(two_cores):
    def failing_first(begun, item):
        begun.append(item)
        time.sleep(0.05)
        return 1 / item

    with pytest.raises(ZeroDivisionError):
        list(two_cores.map_threaded(failing_first, begun := [], range(200)))
    assert len(begun) < 100
