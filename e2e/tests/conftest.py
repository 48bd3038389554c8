"""The lab as fixtures. Every test here needs root."""

from pathlib import Path

import pytest

from e2e.lab.lab import Lab
from e2e.lab.objects import small_cluster
from e2e.vm.lending import open_control_plane

_LABS = pytest.StashKey[list]()
_LOG_TAIL = 6000


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.root)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for lab in item.stash.get(_LABS, []):
            report.sections += [(each.name, each.log[-_LOG_TAIL:]) for each in lab.processes]
    return report


@pytest.fixture(scope="session")
def session_control_plane():
    control_plane = open_control_plane()
    yield control_plane
    control_plane.close()


@pytest.fixture
def control_plane(session_control_plane):
    """The API server, emptied after the test."""
    yield session_control_plane
    session_control_plane.reset()


@pytest.fixture
def make_lab(control_plane, request):
    """Builds a lab from a Cluster. If the test fails, its programs' logs are shown."""
    labs = request.node.stash.setdefault(_LABS, [])

    def make(cluster, network=None):
        labs.append(Lab(control_plane, cluster, network))
        return labs[-1]

    yield make
    for lab in labs:
        lab.close()


@pytest.fixture
def lab(make_lab):
    """Two nodes with two pods each, and no proxy yet."""
    return make_lab(small_cluster())
