"""Scenario files: objects, steps and expected outcomes, run alike in the simulator and the lab."""
