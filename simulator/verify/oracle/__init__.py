"""What the Service API promises, worked out afresh.

It must share no code with `proxy.plan`, the backends or the walk, or a mistake could hide on both
sides of the comparison.
"""
