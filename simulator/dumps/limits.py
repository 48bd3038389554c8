"""How large a dump may be. The size of a file is limited as that of any input is."""

MAX_LINES = 5_000_000
# Lines that are neither a comment nor any program's output, such as prompts.
MAX_STRAY_LINES = 10_000
MAX_JSON_DOCUMENTS = 20
# Chains and maps that lead to one another in a row. Linux allows 16 jumps.
MAX_DEPTH = 60
# In one rule of nftables. Linux allows 128 expressions.
MAX_STATEMENTS = 256
