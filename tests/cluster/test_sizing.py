import pytest

from planktonray.cluster.session import Node
from planktonray.cluster.sizing import Resources, Slot, choose_slot, count_slots

HEAD, LAPTOP, GPUS = Node("h", "", 0, 0, 8e9), Node("l", "", 8, 0, 32e9), Node("g", "", 16, 2, 64e9)


@pytest.mark.parametrize(
    ("nodes", "resources", "most", "slot", "count"),
    [
        ([LAPTOP], Resources(), 1000, Slot(1, 0), 8),
        ([LAPTOP], Resources(), 1, Slot(8, 0), 1),
        ([Node("small", "", 8, 0, 5e9)], Resources(), 1000, Slot(4, 0), 2),
        ([HEAD, LAPTOP, GPUS], Resources(), 1000, Slot(4, 1), 2),
        ([HEAD, GPUS], Resources(gpus=0.25), 1000, Slot(2, 0.25), 8),
        ([HEAD, LAPTOP, GPUS], Resources(gpus=0), 1000, Slot(1, 0), 24),
        ([HEAD], Resources(gpus=1), 1000, Slot(4, 1), 0),
    ],
)
def test_actors_follow_the_cluster(nodes, resources, most, slot, count):
    assert choose_slot(nodes, resources, most) == slot
    assert count_slots(nodes, slot) == count
