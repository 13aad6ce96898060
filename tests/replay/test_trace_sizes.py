"""Traces that are within their size and hold far too many items."""

import pytest

from quotas.planner.policy_index import PolicyIndex
from quotas.planner.snapshot import Snapshot
from quotas.policy.spec import Policy
from quotas.replay import trace
from quotas.replay.jobs import SimulationError
from tests.memory import peak_of
from tests.replay.test_trace import HEADER, read

MIB = 2**20


@pytest.mark.parametrize(
    ("start", "repeated", "count", "cause"),
    [
        ("", ",", 8 * MIB, "line 1: a row is limited to 262,144 characters"),
        (HEADER, ",", 8 * MIB, "line 2: a row is limited to 262,144 characters"),
        (HEADER, ',ab,"\n"', MIB // 2, "line 37451: a row is limited to 262,144 characters"),
        (HEADER, "\n", MIB, "a trace is limited to 1,048,576 lines"),
        (HEADER, "\r", MIB, "a trace is limited to 1,048,576 lines"),
        (HEADER, "," * 1000 + "\n", 20_000, "a trace is limited to 20,000,000 cells"),
    ],
    ids=["no header", "commas", "a row of many lines", "newlines", "returns", "cells"],
)
def test_a_refusal_takes_little_memory(start, repeated, count, cause):
    data = (start + repeated * count).encode()

    def refusal():
        with pytest.raises(SimulationError) as caught:
            trace.read("t.csv", data, trace.read_nodes(["2x8"]), Snapshot(PolicyIndex(Policy()), (), {}))
        return str(caught.value)

    text, peak = peak_of(refusal)
    assert peak < 4 * MIB
    assert cause in text


def test_the_number_of_different_names_is_limited():
    rows = [f"team-{n},{n},1,1\n" for n in range(20_001)]
    assert len(read(HEADER + "".join(rows[:-1])).jobs) == 20_000
    with pytest.raises(SimulationError, match="line 20002: a trace is limited to 20,000 different values of team"):
        read(HEADER + "".join(rows))


def test_a_row_may_end_before_its_optional_columns():
    (job,) = read("team,submit_time,duration,gpus,remark,priority,model\na,0,5,2,x,7\n").jobs
    assert (job.priority, job.pods[0].model) == (7, "")
