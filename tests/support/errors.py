"""An assertion about the kernel's refusals."""

from contextlib import contextmanager

import pytest


@contextmanager
def refused(code, match=None):
    """Expect the kernel, real or fake, to refuse with this errno."""
    with pytest.raises(OSError, match=match) as caught:
        yield
    assert caught.value.errno == code, caught.value
