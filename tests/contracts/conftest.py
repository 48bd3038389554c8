"""Every test here runs twice: on the fake kernel, and on Linux in a namespace of its own."""

import ctypes
import os
from contextlib import contextmanager

import pytest

from fakes.kernel import FakeKernel
from proxy.kernel.linux import LinuxKernel

_CLONE_NEWNET = 0x40000000


def _check(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def _new_network_namespace():
    libc = ctypes.CDLL(None, use_errno=True)
    home = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    _check(libc.unshare(_CLONE_NEWNET))
    try:
        yield
    finally:
        _check(libc.setns(home, _CLONE_NEWNET))
        os.close(home)


@pytest.fixture
def linux():
    """The real kernel. The test's thread, and programs that it starts, are in the namespace."""
    with _new_network_namespace():
        yield LinuxKernel()


@pytest.fixture(params=["fake", pytest.param("linux", marks=pytest.mark.root)])
def kernel(request):
    return FakeKernel() if request.param == "fake" else request.getfixturevalue("linux")


@pytest.fixture(
    params=["fake", pytest.param("linux", marks=[pytest.mark.root, pytest.mark.full_kernel])]
)
def full_kernel(request):
    """As `kernel`, for the parts that a slim kernel lacks."""
    return FakeKernel() if request.param == "fake" else request.getfixturevalue("linux")
