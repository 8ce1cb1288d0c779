"""From a job document to keyed stages. No torch."""
