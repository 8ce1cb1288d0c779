import os

# Before torch is imported. Threads that spin while they wait make tests a hundred times slower on busy cores.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
