"""Stack -> Lock."""
