"""What kube-scheduler 1.34 does with the generated configuration."""

import subprocess

from tests.cluster.harness import eventually, renamed, usage

POOL_TAINT = {"key": "example.com/pool", "value": "live", "effect": "NoSchedule"}


def test_kubectl_describe_gives_the_reason_with_numbers(case, plane):
    case.set_limits(a100=3)
    case.add_nodes("a100-1")
    case.run("first", gpus=2)
    for name, gpus, reason in (("second", 2, "has no room for 2 more"), ("huge", 4, "can never hold 4")):
        case.refused(name, reason, gpus=gpus)
        command = [plane.kubectl, "describe", "pod", "--namespace", case.name, name]
        text = f"team {case.name}: a100 quota of 3 {reason}"
        eventually(lambda command=command, text=text: text in subprocess.check_output(command, text=True))


def test_a_pool_is_kept_whatever_a_pod_tolerates(case, new_case, portal):
    owner, live = new_case(), {"example.com/pool": case.name}
    pool = {"name": case.name, "nodeSelector": live, "teams": [owner.name]}
    portal.apply({"teams": [case.team(any=8), owner.team(any=8)], "pools": [pool]})
    case.add_nodes("a100-pooled", labels=live, taints=[POOL_TAINT])
    case.add_nodes("a100-open", gpus=1)
    everything = [{"operator": "Exists"}]
    case.run("first", tolerations=everything)
    case.refused("second", f"pool {case.name}: kept for other teams", tolerations=everything)
    owner.run("own", tolerations=everything, node_selector=live)
    assert case.bound() == {"first": "a100-open"}

    portal.apply({"pools": [pool | {"teams": [owner.name, case.name]}]})
    eventually(case.bound, {"first": "a100-open", "second": "a100-pooled"})


def test_a_pod_that_names_its_node_is_charged_and_blocks_others(case, portal, token):
    case.set_limits(a100=2)
    case.add_nodes("a100-1")
    case.run("direct", gpus=3, node_name=f"{case.name}-a100-1")
    eventually(lambda: usage(portal, token, case.name)["used"], {"a100": 3, "any": 3})
    assert case.recorded("direct", "bypassed")
    case.refused("honest", "a100 quota of 2 has no room for 1 more")
    assert case.get("direct")["status"]["phase"] == "Running"
    case.end("direct")
    case.await_bound("honest")


def test_an_observed_team_is_recorded_and_never_refused(case, portal, token):
    portal.apply({"teams": [case.team(a100=1) | {"mode": "observe"}]})
    case.add_nodes("a100-1")
    case.run("within")
    case.run("beyond")
    eventually(lambda: usage(portal, token, case.name)["quotas"][0]["running"], 2)
    assert case.recorded("beyond", "would_refuse") == f"team {case.name}: a100 quota of 1 has no room for 1 more"
    assert case.woken() == set()

    portal.apply({"teams": [{"name": case.name, "mode": "enforce"}]})
    case.refused("later", "has no room for 1 more")
    assert set(case.bound()) == {"within", "beyond"}


def test_a_lowered_limit_blocks_new_pods_and_a_finished_pod_costs_nothing(case, plane):
    case.set_limits(any=2)
    case.add_nodes("a100-1")
    case.run("first", "second")
    case.set_limits(any=1)
    case.refused("third", "any-model quota of 1 has no room for 1 more")
    for name, phase in (("first", "Succeeded"), ("second", "Failed")):
        assert case.get(name)["status"]["phase"] == "Running"
        plane.cluster.patch(f"{case.pods_path}/{name}/status", {"status": {"phase": phase}})
    case.await_bound("first", "second", "third")


def test_a_node_sample_without_the_allowed_model_does_not_strand_a_pod(case, plane, portal):
    case.set_limits(a100=8)
    case.add_nodes("a100-1", *(f"t4-{number}" for number in range(300)))
    plane.start_scheduler(renamed(portal.scheduler_config(), "sampler", percentageOfNodesToScore=10))
    # The scheduler takes 100 nodes at a time, in rotation, so the next two samples after a hit lack the A100.
    # Now and then a pod gets there without a wake.
    for number in range(8):
        case.run(f"pod-{number}", scheduler="sampler")
        if case.woken():
            break
    assert case.woken()
    assert set(case.bound().values()) == {"a100-1"}
