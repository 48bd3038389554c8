"""`python -m e2e.windows [pytest arguments]`: the tests under Wine, in a sandbox."""

import sys
from pathlib import Path

from e2e import sandbox
from e2e.windows import bed


def main() -> int:
    bed.download()
    sandbox.enter()
    import pytest

    return pytest.main(["-o", f"testpaths={Path(__file__).parent / 'tests'}", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
