"""The simulator's commands, timed from outside on generated clusters."""
