"""`python -m e2e.bench.auditing` is our proxy, with one hourly audit following hard on another."""

from proxy.daemon import family_sync
from proxy.main import main

if __name__ == "__main__":
    family_sync.AUDIT_SECONDS = 0
    # A small cluster's audit would otherwise spend most of its time finished and unnoticed.
    family_sync.AUDIT_POLL_SECONDS = 0.005
    main()
