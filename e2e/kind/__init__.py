"""The image and `deploy/`, tested in a kind cluster."""
