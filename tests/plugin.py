"""Rules for every test run, in `tests/` and in `e2e/`."""

import os
import sys

import pytest


def pytest_addoption(parser):
    parser.addoption("--part", default="1/1", metavar="I/N", help="run the Ith of every N tests")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    part, parts = map(int, config.getoption("--part").split("/"))
    items[:] = items[part - 1 :: parts]


def pytest_configure(config):
    # The VM turns Hypothesis off, since emulating its import takes half a minute.
    if config.pluginmanager.is_blocked("hypothesispytest"):
        return
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        database=None,
        max_examples=60,
        suppress_health_check=[HealthCheck.too_slow],
    )
    settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("root") and (sys.platform != "linux" or os.geteuid() != 0):
        pytest.skip("needs root on Linux, to make network namespaces")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"in CI a skip is a failure: {report.longrepr}"
    return report
