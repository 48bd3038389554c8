"""How much input is taken. Each limit is well above the largest supported Kubernetes cluster."""

MAX_BYTES = 256 << 20
MAX_FILES = 100_000
MAX_DEPTH = 200
# The values that YAML aliases may add to one file, beyond those written out in it.
# Long text counts as one value for each 64 characters.
MAX_ALIASED_VALUES = 2_000_000
MAX_PODS = 500_000
MAX_DERIVED_ENDPOINTS = 1_000_000
MAX_MADE_UP_NODES = 5_000
