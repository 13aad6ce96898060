"""From a file to the rows that the ledger would hold."""

import json
import time
from collections import Counter

import pytest
import yaml
from django.core.exceptions import ValidationError
from django.http import Http404

from quotas.access.rules import Role, Viewer
from quotas.ledger import inventory, state
from quotas.ledger.lock import lock_ledger
from quotas.ledger.models.inventory import DeviceClass
from quotas.ledger.models.workloads import Claim, Workload
from quotas.planner.amounts import GPU as WHOLE
from quotas.planner.selectors import NODE_NAME
from quotas.workloads.submitted import read_submission
from tests.world import GPU, PRODUCT, team

MEMBER = Viewer("member", "web", roles={"vision": Role.MEMBER})
CLAIMED = "claimed:gpu.nvidia.com"
KUBEFLOW, KSERVE = "kubeflow.org/v1", "serving.kserve.io/v1beta1"


def limits(gpus):
    return {"resources": {"limits": {GPU: gpus} if gpus else {"cpu": 1}}}


def pod_spec(gpus=1, **more):
    return {"containers": [{"name": "node", **limits(gpus)}], **more}


def template(gpus=1, labels=None, **more):
    return {"metadata": {"labels": labels}, "spec": pod_spec(gpus, **more)}


def thing(version, kind, name="x", metadata=None, **spec):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, "spec": spec}


def pod(gpus=1, name="x", metadata=None, **more):
    return thing("v1", "Pod", name, metadata, **pod_spec(gpus, **more))


def job(pods=1, gpus=1, **more):
    return thing("batch/v1", "Job", parallelism=pods, template=template(gpus, **more))


def role(replicas, gpus=1, **more):
    return {"replicas": replicas, "template": template(gpus), **more}


def child(name, pods, gpus, **more):
    return {"name": name, "template": {"spec": job(pods, gpus)["spec"]}, **more}


def gang(size):
    return {"gpuquota.io/gang": "g", "gpuquota.io/gang-size": str(size)}


def read(*objects, team="vision", viewer=MEMBER):
    text = "---\n".join(item if isinstance(item, str) else yaml.safe_dump(item) for item in objects)
    return read_submission(viewer, state.current_snapshot(), text, team)


def rows(*objects):
    return [row for item in read(*objects).objects for row in item.pods]


def refusal(*objects, **options):
    with pytest.raises(ValidationError) as caught:
        read(*objects, **options)
    return caught.value.messages[0]


@pytest.fixture
def cluster(world):
    selecting = team("vision", any=8) | {"namespaceSelector": {"group": "vision"}}
    world.start(selecting, team("sales"))
    for name in ("vision", "sales", "default"):
        world.add_namespace(name)
    with lock_ledger() as txn:
        inventory.record(
            txn, DeviceClass, [DeviceClass(name="gpu", kinds=[CLAIMED]), DeviceClass(name="nic", kinds=[])]
        )
    return world


RAY = {"headGroupSpec": {"template": template(0)}, "workerGroupSpecs": [role(3, 2, minReplicas=1, numOfHosts=2)]}
IDLE_RAY = RAY | {"workerGroupSpecs": [role(0, 2)], "enableInTreeAutoscaling": True}
GROUP = {"size": 3, "leaderTemplate": template(0), "workerTemplate": template(8)}
RUNTIME = thing(
    "trainer.kubeflow.org/v1alpha1",
    "ClusterTrainingRuntime",
    "torch",
    mlPolicy={"numNodes": 2},
    template={"spec": {"replicatedJobs": [child("fetch", 1, 0), child("node", 1, 4, dependsOn=[{"name": "fetch"}])]}},
)
SERVING_RUNTIME = thing(
    KSERVE,
    "ServingRuntime",
    "llm",
    containers=[{"name": "kserve-container", **limits(2)}],
    supportedModelFormats=[{"name": "text", "autoSelect": True}],
)
AFTER_TRAINING = {"dependsOn": [{"name": "train", "status": "Complete"}]}
EXCLUSIVE = {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}}
IN_GROUP = {"scheduling.x-k8s.io/pod-group": "g"}


def train_job(**trainer):
    return thing("trainer.kubeflow.org/v1alpha1", "TrainJob", runtimeRef={"name": "torch"}, trainer=trainer)


def job_set(*jobs, metadata=None):
    return thing("jobset.x-k8s.io/v1alpha2", "JobSet", metadata=metadata, replicatedJobs=list(jobs))


def served(**predictor):
    return thing(KSERVE, "InferenceService", predictor=predictor)


# The objects; how many pods there are of each (GPUs, gang, its size); and words of a note, if there is any.
KINDS = [
    ([thing("apps/v1", "Deployment", **role(3))], {(1, "", None): 3}, ""),
    ([thing("apps/v1", "Deployment", **role(0))], {(1, "", None): 1}, "scaled to zero"),
    ([thing("v1", "ReplicationController", **role(2))], {(1, "", None): 2}, ""),
    (
        [
            thing("apps/v1", "Deployment", template=template()),
            thing(
                "autoscaling/v2",
                "HorizontalPodAutoscaler",
                minReplicas=4,
                scaleTargetRef={"kind": "Deployment", "name": "x"},
            ),
        ],
        {(1, "", None): 4},
        "scales with its load",
    ),
    ([thing("apps/v1", "StatefulSet", replicas=3, template=template(1, gang(3)))], {(1, "Gang/g", 3): 1}, "Parallel"),
    (
        [thing("batch/v1", "Job", parallelism=5, completions=2, suspend=True, template=template())],
        {(1, "", None): 2},
        "suspended",
    ),
    ([job(6, labels=gang(6))], {(1, "Gang/g", 6): 6}, ""),
    ([job(2, labels=gang(6))], {(1, "Gang/g", 6): 2}, "makes only 2"),
    ([pod(n, f"p{n}", {"labels": gang(3)}) for n in range(3)], {(1, "Gang/g", 2): 1, (2, "Gang/g", 2): 1}, ""),
    (
        [job(4, labels=IN_GROUP), thing("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", minMember=3)],
        {(1, "PodGroup/g", 3): 4},
        "",
    ),
    ([job(4, labels=IN_GROUP)], {(1, "PodGroup/g", 4): 4}, "not in the file"),
    (
        [
            thing(
                KUBEFLOW,
                "PyTorchJob",
                elasticPolicy={"minReplicas": 2},
                pytorchReplicaSpecs={"Master": role(1, 2), "Worker": role(5)},
            )
        ],
        {(2, "PyTorchJob/x", 3): 1, (1, "PyTorchJob/x", 3): 5},
        "",
    ),
    (
        [
            thing(
                KUBEFLOW,
                "tfjob",
                runPolicy={"schedulingPolicy": {"minAvailable": 2}},
                tfReplicaSpecs={"PS": role(2, 0), "Worker": role(4)},
            )
        ],
        {(1, "TFJob/x", 2): 4},
        "",
    ),
    (
        [thing("kubeflow.org/v2beta1", "MPIJob", mpiReplicaSpecs={"Launcher": role(1), "Worker": role(2)})],
        {(1, "MPIJob/x", 3): 3},
        "",
    ),
    (
        [thing("batch.volcano.sh/v1alpha1", "Job", minAvailable=2, tasks=[role(3, 2, name="w")])],
        {(2, "Job.volcano/x", 2): 3},
        "",
    ),
    ([job_set(child("a", 2, 1, replicas=3), child("b", 1, 0))], {(1, "JobSet/x", 6): 6}, ""),
    (
        [job_set(child("a", 2, 1, replicas=2), metadata=EXCLUSIVE)],
        {(1, "JobSet/x/a/0", 2): 2, (1, "JobSet/x/a/1", 2): 2},
        "",
    ),
    ([job_set(child("train", 2, 8), child("score", 3, 1, **AFTER_TRAINING))], {(8, "JobSet/x", 2): 2}, "in steps"),
    ([train_job(), RUNTIME], {(4, "JobSet/x", 2): 2}, ""),
    ([train_job(numNodes=3, resourcesPerNode={"limits": {"cpu": 2}}), RUNTIME], {(4, "JobSet/x", 3): 3}, ""),
    ([train_job(numNodes=3, resourcesPerNode=limits(8)["resources"])], {(8, "JobSet/x", 3): 3}, "runtime torch"),
    ([thing("ray.io/v1", "RayCluster", **RAY)], {(2, "RayCluster/x", 2): 6}, ""),
    ([thing("ray.io/v1", "RayJob", rayClusterSpec=RAY)], {(2, "RayCluster/x", 2): 6}, ""),
    ([thing("ray.io/v1", "RayService", rayClusterConfig=IDLE_RAY)], {(2, "RayCluster/x", 0): 1}, "scaled to zero"),
    (
        [thing("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", replicas=2, leaderWorkerTemplate=GROUP)],
        {(8, "LeaderWorkerSet/x/0", 2): 2, (8, "LeaderWorkerSet/x/1", 2): 2},
        "",
    ),
    (
        [
            thing(
                "leaderworkerset.x-k8s.io/v1",
                "LeaderWorkerSet",
                startupPolicy="LeaderReady",
                leaderWorkerTemplate=GROUP | {"leaderTemplate": None},
            )
        ],
        {(8, "LeaderWorkerSet/x/0", 3): 3},
        "in stages",
    ),
    ([served(minReplicas=2, model=limits(1), cache={"size": "1Gi"})], {(1, "", None): 2}, ""),
    ([served(minReplicas=0, triton=limits(4))], {(4, "", None): 1}, "scaled to zero"),
    ([served(model={"modelFormat": {"name": "text"}}), SERVING_RUNTIME], {(2, "", None): 1}, ""),
    (
        [served(model={}, workerSpec={"pipelineParallelSize": 2, "tensorParallelSize": 2})],
        {(1, "", None): 4},
        "spans nodes",
    ),
    (
        [served(model=limits(4), workerSpec={"pipelineParallelSize": 3, "tensorParallelSize": 4, **pod_spec(4)})],
        {(4, "", None): 3},
        "spans nodes",
    ),
    (
        [
            thing(
                KSERVE,
                "LLMInferenceServiceConfig",
                "base",
                worker=pod_spec(8),
                prefill={"replicas": 2, "template": pod_spec(1)},
            ),
            thing(KSERVE, "LLMInferenceService", baseRefs=[{"name": "base"}], parallelism={"data": 32, "dataLocal": 8}),
        ],
        {(8, "LeaderWorkerSet/x-main/0", 4): 4, (1, "", None): 2},
        "",
    ),
    (
        [
            thing(
                "serving.knative.dev/v1",
                "Service",
                template=template() | {"metadata": {"annotations": {"autoscaling.knative.dev/min-scale": "2"}}},
            )
        ],
        {(1, "", None): 2},
        "scales with its load",
    ),
    ([thing(KUBEFLOW, "Notebook", template=template(2))], {(2, "", None): 1}, ""),
    ([thing("example.com/v1", "Farm", size="10Gi", roles=[role(3), role(1, 0)])], {(1, "", None): 3}, "does not know"),
    (
        [
            thing(
                "argoproj.io/v1alpha1",
                "Workflow",
                parallelism=9,
                templates=[{"name": f"s{n}", "container": limits(n)} for n in (1, 4, 2)],
            )
        ],
        {(4, "", None): 1},
        "most GPUs is judged: s4",
    ),
    (
        [
            "# empty\n",
            thing("v1", "Service"),
            {"kind": "List", "items": [pod(1), pod(2, "y"), pod(4)]},
            {"kind": "ConfigMap", "data": {GPU: "1"}},
        ],
        {(4, "", None): 1, (2, "", None): 1},
        "",
    ),
    (
        [pod(), thing("example.com/v1", "Model", **limits(8))],
        {(1, "", None): 1},
        "at $.spec.resources.limits. The answer leaves",
    ),
    ([pod(0.5)], {(1, "", None): 1}, "refused by Kubernetes"),
    ([job() | {"metadata": {"labels": gang(2)}}], {(1, "", None): 1}, "Put it on the pod template"),
    ([pod(volumes=[{"persistentVolumeClaim": {}}])], {(1, "", None): 1}, "only the scheduler judges: volumes"),
]


def test_each_kind_makes_the_pods_and_gangs_that_its_controller_would(cluster):
    for objects, expected, note in KINDS:
        submission = read(*objects)
        pods = [row for item in submission.objects for row in item.pods]
        assert Counter((row.size // WHOLE, row.gang, row.gang_size) for row in pods) == expected, objects
        assert len({row.uid for row in pods}) == len(pods)
        assert note in " ".join(submission.notes) if note else not submission.notes, (objects, submission.notes)
    assert not Workload.objects.exists()


def test_it_never_says_no_gpus_of_what_it_could_not_read(cluster):
    misplaced = thing("v1", "Pod", containers=[{"resources": {GPU: 1}}])
    for objects, cause in [
        (["kind: Pod\nmetadata:\n  name: {{ .Release.Name }}\n"], "helm template"),
        ([job("${NODES}")], "$.spec.parallelism must be a whole number"),
        ([pod("$GPUS")], "nvidia.com/gpu: '$GPUS' is not a number"),
        ([train_job()], "ClusterTrainingRuntime torch, which is not in the file"),
        ([served(model={"runtime": "other"}), SERVING_RUNTIME], "serving runtime, which is not in the file"),
        ([thing("ray.io/v1", "RayJob", clusterSelector={"a": "b"})], "exists already"),
        (
            [pod(0), thing("example.com/v1", "Spark", gpu={"name": GPU})],
            "Spark x is of a kind that the portal does not",
        ),
        ([thing("example.com/v1", "Farm", gpus=2, template=template(0))], "its operator may add some"),
        ([misplaced], "names nvidia.com/gpu at $.spec.containers[0].resources,"),
        ([pod(0, resourceClaims=[{"resourceClaimTemplateName": "t"}])], "ResourceClaimTemplate t, which the file"),
        ([thing("apps/v1", "Deployment", replicas=2)], "lacks the key 'template'"),
        ([thing("apps/v1", "Deployment", template=pod_spec())], "has no containers"),
        ([thing("v1", "Pod", containers=[{"resources": []}])], "$.spec.containers[0].resources"),
        ([{"replicaCount": 1, **limits(1)}], "has no kind"),
        ([thing("v1", "Pod", containers=[{"resources": {"limits": {"google.com/tpu": 4}}}])], "google.com/tpu, which"),
        ([pod(0, metadata={"annotations": {"gpu-fraction": "0.5"}})], "annotation gpu-fraction"),
        ([pod(0), {"kind": "ConfigMap", "data": {"job": yaml.safe_dump(job())}}], "a script or a file in it"),
        ([RUNTIME], "holds only ClusterTrainingRuntime"),
    ]:
        message = refusal(*objects)
        assert cause in message
        assert "asks for no GPUs" not in message
    tolerant = pod(0, tolerations=[{"key": GPU}], nodeSelector={GPU: "true"})
    assert refusal(tolerant, thing("v1", "Service")) == "It asks for no GPUs, so no quota applies."


def test_a_row_has_what_the_api_server_the_webhook_and_the_watcher_add(cluster):
    pool = {
        "name": "own",
        "nodeSelector": {PRODUCT: "a100"},
        "taints": [{"key": "own", "value": "v", "effect": "NoSchedule"}],
    }
    settings = {"reclaim": True, "protectedOwnerKinds": ["CronJob", "Notebook", "Revision"]}
    cluster.apply(pools=[pool | {"teams": ["vision"]}], settings=settings)
    cluster.see(cluster.pod("sales", priority=70, priority_class="seen"))
    run = job(priorityClassName="seen", nodeSelector={"zone": "a"})
    run["spec"]["activeDeadlineSeconds"] = 600
    run["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "1500m", "memory": "2Gi"}
    (row,) = rows(thing("batch/v1", "CronJob", jobTemplate=run))
    assert (row.cpu, row.memory, row.priority, row.max_run_seconds) == (1500, 2048, 70, 600)
    assert (row.node_terms, [item["key"] for item in row.tolerations]) == ([[["zone", "In", ["a"]]]], [GPU, "own"])
    kinds = [
        thing("batch/v1", "CronJob", jobTemplate=run),
        thing(KUBEFLOW, "Notebook", template=template()),
        served(model=limits(1)),
        run,
    ]
    assert [row.protected for row in rows(*kinds)] == [True, True, True, False]

    given = {"kind": "PriorityClass", "metadata": {"name": "seen"}, "value": -5, "preemptionPolicy": "Never"}
    for objects in ([run, given], [pod(), given | {"globalDefault": True}]):
        assert [(row.priority_class, row.priority, row.never_preempts) for row in rows(*objects)] == [
            ("seen", -5, True)
        ]
    assert "priority is taken as 0" in read(pod(priorityClassName="new")).notes[0]

    cluster.apply(settings={"mode": "observe"})
    assert [item["key"] for item in rows(pod())[0].tolerations] == [GPU]


def test_a_train_job_patches_its_runtime_for_itself_alone(cluster):
    first, second = train_job(), train_job() | {"metadata": {"name": "y"}}
    patch = {"name": "node", "template": {"spec": {"template": {"spec": {"nodeSelector": {"zone": "a"}}}}}}
    first["spec"]["runtimePatches"] = [{"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [patch]}}}}]
    assert [item.pods[0].node_terms for item in read(first, second, RUNTIME).objects] == [[[["zone", "In", ["a"]]]], []]


def test_a_daemon_set_has_a_pod_on_each_gpu_node_that_it_tolerates(cluster):
    cluster.add_nodes("a100-2")
    cluster.add_nodes("plain-1", allocatable={})
    cluster.taint("t4-1", {"key": "kept", "effect": "NoSchedule"})
    found = rows(thing("apps/v1", "DaemonSet", template=template()))
    assert [row.node_terms for row in found] == [[[[NODE_NAME, "In", [name]]]] for name in ("a100-1", "a100-2")]


def test_claims_become_requests(cluster):
    def devices(name, count=1):
        return {"devices": {"requests": [{"exactly": {"deviceClassName": name, "count": count}}]}}

    def requests(*objects):
        return [row.requests for row in rows(*objects)]

    each = job(2, 0, resourceClaims=[{"resourceClaimTemplateName": name} for name in ("two", "link")])
    link = thing("resource.k8s.io/v1", "ResourceClaimTemplate", "link", spec=devices("nic"))
    older = thing(
        "resource.k8s.io/v1beta1",
        "ResourceClaimTemplate",
        "two",
        spec={"devices": {"requests": [{"deviceClassName": "gpu", "count": 2}]}},
    )
    assert requests(each, link, older) == [{CLAIMED: 2}] * 2
    assert "device class other" in refusal(each, link, older | {"spec": {"spec": devices("other")}})

    sharing = job(3, 0, resourceClaims=[{"resourceClaimName": "one"}])
    assert requests(sharing, thing("resource.k8s.io/v1", "ResourceClaim", "one", **devices("gpu"))) == [{CLAIMED: 1}]
    for namespace in ("vision", "sales"):
        Claim.objects.create(key=f"{namespace}/one", seen=True, asks=[[["gpu", 4]]])
    assert requests(sharing | {"metadata": {"namespace": "vision"}}) == [{CLAIMED: 4}]
    assert "does not hold" in refusal(sharing | {"metadata": {"namespace": "sales"}})


def test_the_namespace_decides_the_team_and_anothers_looks_like_nobodys(cluster):
    def answer(namespace, *more, **options):
        submission = read(pod(metadata={"namespace": namespace}), *more, **options)
        (item,) = submission.objects
        assert (item.pods[0].team, item.pods[0].namespace) == (item.team, item.namespace)
        return item.team, item.namespace, [note.replace(namespace, "N") for note in submission.notes]

    assert answer("vision", team="") == ("vision", "vision", [])
    stands_in = ("vision", "", ["No team of yours owns the namespace N. The answer is for a namespace of team vision."])
    assert answer("default") == answer("sales") == answer("absent") == stands_in
    new = {"kind": "Namespace", "metadata": {"name": "new", "labels": {"group": "vision"}}}
    assert answer("new", new, team="") == ("vision", "new", [])
    assert answer("sales", viewer=Viewer("admin", "web", is_admin=True))[:2] == ("sales", "sales")
    refused = {refusal(pod(metadata={"namespace": name}), team="").replace(name, "N") for name in ("sales", "default")}
    assert refused == {"No team of yours owns the namespace N. Choose a team to try it in."}
    with pytest.raises(Http404):
        read(pod(), team="sales")


def test_a_file_that_would_multiply_is_refused_at_once(cluster):
    wide = RUNTIME | {"unused": [0] * 20_000}
    many = [train_job() | {"metadata": {"name": f"t{n}"}} for n in range(20)]
    started = time.process_time()
    for objects, cause in [
        ([job(2**31 - 1)], "10,000 GPU pods"),
        ([job_set(child("a", 101, 1, replicas=100))], "10,000 GPU pods"),
        ([{"kind": "Service"}] * 501, "500 objects"),
        ([job_set(*[{"template": {"spec": {}}}] * 1001)], "1,000 pod templates"),
        ([wide, *many], "with its references"),
    ]:
        assert cause in refusal(json.dumps(objects))
    assert time.process_time() - started < 3


def test_no_change_of_shape_gets_past_as_a_crash(cluster):
    """Each value of each example is in turn replaced by one of another shape."""

    def changed(value, other):
        yield other
        for key, item in (
            value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        ):
            for new in changed(item, other):
                yield value | {key: new} if isinstance(value, dict) else [*value[:key], new, *value[key + 1 :]]

    snapshot, refused = state.current_snapshot(), 0
    for position, (objects, *_) in enumerate(KINDS):
        for other in ("text", ["text"], {"key": "text"}, [{"key": ["text"]}])[position % 4 :][:1]:
            for variant in changed(objects, other):
                try:
                    read_submission(MEMBER, snapshot, json.dumps(variant), "vision")
                except ValidationError:
                    refused += 1
    assert refused > 300
