"""How much input is taken."""

MAX_BYTES = 256 << 20
# A file that holds one List is read an item at a time.
MAX_LIST_BYTES = 1 << 30
MAX_FILES = 100_000
MAX_DEPTH = 200
MAX_PODS = 500_000
MAX_DERIVED_ENDPOINTS = 1_000_000
MAX_MADE_UP_NODES = 5_000
MAX_RENDER_SECONDS = 60
MAX_RENDERS_AT_ONCE = 8
# Files whose objects a later file overwrites, and that are then judged apart.
MAX_ALTERNATIVES = 200
