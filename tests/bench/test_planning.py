from collections import Counter
from itertools import islice

import pytest

from quotas.bench.planning import live, pure
from quotas.bench.planning.mix import Mix


def test_both_sizes_are_full_and_have_one_mix():
    small, large = Mix(100), Mix(1000)
    used = Counter(node for job in large.running for node in job.nodes for _ in range(job.gpus))
    assert used == dict.fromkeys(large.nodes, 8)
    assert Counter(job[1:4] for job in small.running * 10) == Counter(job[1:4] for job in large.running)
    assert [job[1:4] for job in islice(small.endings(), 40)] == [job[1:4] for job in islice(large.endings(), 40)]


@pytest.mark.django_db
@pytest.mark.parametrize("side", [pure, live])
def test_the_ends_meet_reserved_room_starts_and_reclaims(side):
    samples = list(islice(side.samples(100), 30))
    assert sum(sample.has_reserved_room for sample in samples) > 15
    assert any(sample.starts for sample in samples)
    assert any(sample.evictions for sample in samples)
