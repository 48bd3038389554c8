"""IP sets, which iptables rules match against."""
