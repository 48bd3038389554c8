"""iptables and ip6tables, through their own programs."""
