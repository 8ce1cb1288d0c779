"""Reads all of a job's files before it trains, and says what is wrong with them."""
