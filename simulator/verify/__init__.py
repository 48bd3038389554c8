"""Compare where the rules send each connection with where the Service API says it should go."""
