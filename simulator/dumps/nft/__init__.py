"""What `nft list ruleset` prints, as text or JSON."""
