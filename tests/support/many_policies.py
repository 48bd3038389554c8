"""Prints a cluster of N workloads, each with a Service and a policy, for timing `map`."""

import json
import sys

from tests.support.policies import company

if __name__ == "__main__":
    json.dump(company(int(sys.argv[1])), sys.stdout)
