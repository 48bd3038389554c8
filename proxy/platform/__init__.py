"""What the daemon needs of its operating system."""
