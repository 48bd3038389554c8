"""What the API server says: slim objects, and the client that keeps them current."""
