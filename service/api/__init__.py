"""The REST routes. They only read and write SQL and files. A job's way begins in `submission`."""
