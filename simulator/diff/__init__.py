"""Which connections end differently in two simulations. Both are walked; no oracle is asked."""
