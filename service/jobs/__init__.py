"""Jobs in SQL, and the loops that move them along."""
