"""`python -m e2e [pytest arguments]`: the tests that need root, in a sandbox."""

import sys
from pathlib import Path

from e2e import sandbox

_ROOT = Path(__file__).parent.parent


def main() -> int:
    sandbox.enter()
    import pytest

    # Both are defaults: a path or a later -m on the command line replaces them.
    paths = f"testpaths={_ROOT / 'e2e/tests'} {_ROOT / 'tests/contracts'}"
    marks = "root and not slow and not full_kernel"
    return pytest.main(["-o", paths, "-m", marks, *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
