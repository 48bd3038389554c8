"""nf_tables: typed rules and sets, their netlink form, and their `nft` text."""
