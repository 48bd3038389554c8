import pytest

from simulator import InputError
from tests.support.manifests import applied, pod, workload
from tests.support.tracing import story_of


@pytest.mark.parametrize(
    ("kind", "word"),
    [
        ("Deployment", "deploy"),
        ("Deployment", "deployments.apps"),
        ("StatefulSet", "sts"),
        ("StatefulSet", "StatefulSet"),
        ("DaemonSet", "ds"),
        ("ReplicaSet", "rs"),
        ("Job", "job"),
    ],
)
def test_a_workload_stands_for_its_pods(kind, word):
    documents = [workload("apple"), workload("web", kind)]

    for name in ("web", "default/web"):
        story = story_of(documents, f"{word}/{name}", "deploy/apple:8080")
        assert story.client.name.startswith("default/web-")
        assert story.endings[0].server.name == "default/apple-0"


def test_an_export_of_pods_alone_shows_their_deployment_and_a_ready_one_sends():
    owner = [{"kind": "ReplicaSet", "name": "web-5d9f", "controller": True}]
    labels = {"pod-template-hash": "5d9f"}
    pods = [
        applied(pod(name, "n", f"10.244.1.{host}", ready, labels), ownerReferences=owner)
        for name, host, ready in (("a", 5, False), ("b", 6, True))
    ]

    assert story_of(pods, "deploy/web", "pod/a:8080").client.name == "default/b"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("deploy/wbe", "there is no Deployment 'default/wbe'; did you mean 'default/web'"),
        ("sts/web", "there is no StatefulSet 'default/web'"),
        ("deploy/idle", "Deployment default/idle has no running pod: it is scaled to zero"),
    ],
)
def test_a_workload_without_pods_says_why(source, words):
    with pytest.raises(InputError, match=words):
        story_of([workload(), workload("idle", replicas=0)], source, "pod/web-0:80")
