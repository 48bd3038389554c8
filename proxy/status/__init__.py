"""What the daemon tells others over HTTP: health, metrics, and what it has programmed."""
