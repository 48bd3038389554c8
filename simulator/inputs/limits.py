"""How much input is taken. Each limit is well above the largest supported Kubernetes cluster."""

MAX_BYTES = 256 << 20
MAX_FILES = 100_000
MAX_DEPTH = 200
MAX_PODS = 500_000
MAX_DERIVED_ENDPOINTS = 1_000_000
MAX_MADE_UP_NODES = 5_000
MAX_RENDER_SECONDS = 60
MAX_RENDERS_AT_ONCE = 8
# Files whose objects a later file overwrites, and that are then judged apart.
MAX_ALTERNATIVES = 200
