"""This proxy and upstream side by side, on the same objects, timed by packets arriving."""
