"""The netlink form of nf_tables. Numbers and names follow linux/netfilter/nf_tables.h."""
