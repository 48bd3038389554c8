"""Who can reach whom: every client against every Service port, without a walk for each."""
