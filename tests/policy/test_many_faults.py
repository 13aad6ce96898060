import pytest

from quotas.policy import spec as policy


def test_reading_stops_once_there_are_enough_faults_to_report(monkeypatch):
    asked, suggestion = [], policy.suggestion
    monkeypatch.setattr(policy, "suggestion", lambda word, known: asked.append(word) or suggestion(word, known))
    with pytest.raises(policy.InvalidPolicyError) as caught:
        policy.parse_policy({"teams": [{"name": f"t{n}", "members": [{"usr": "u"}]} for n in range(1000)]})
    expected = [f"teams[t{n}].members[0].usr: unknown key; did you mean 'user'?" for n in range(50)]
    assert list(map(str, caught.value.problems)) == expected
    assert len(asked) == 50
