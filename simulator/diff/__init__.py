"""Which connections end differently in two simulations. Both sides are walked; no oracle is asked."""
