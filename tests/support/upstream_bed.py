"""Runs a scenario on upstream's proxy, and notes where it differs just as it is known to."""

from e2e.lab.bed import LabBed
from proxy.plan.capabilities import Extra
from tests.support.upstream_oracle import UpstreamDifferences

# The built-in scenarios of what it doesn't offer.
BEYOND_UPSTREAM = {"counters", *(each.partition("/")[2] for each in Extra)}


class UpstreamBed(LabBed):
    def __init__(self, lab, mode, options):
        # Probes, each with the outcomes that it had.
        self.known_differences = set()
        self._last_reached = {}
        super().__init__(lab, "upstream", mode, options)

    def restart_proxies(self, options):
        self._settings = options.settings(self._mode)
        super().restart_proxies(options)

    def send(self, probe):
        """A flow may stay with the endpoint that it had."""
        outcome = super().send(probe)
        if outcome.destination and outcome.destination == self._last_reached.get(probe):
            self.known_differences.add((probe, (outcome,)))
        self._last_reached[probe] = outcome.destination
        return outcome

    def explore(self, probes):
        differences = UpstreamDifferences(self.lab.cluster, self._settings)
        found = super().explore(probes)
        for (probe, _), outcomes in zip(probes, found, strict=True):
            endings = {each[:3] for each in differences.endings(probe) or ()}
            if {(each.verdict, each.destination, each.source) for each in outcomes} == endings:
                self.known_differences.add((probe, tuple(outcomes)))
        return found
