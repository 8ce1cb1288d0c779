"""What jobs keep on the shared filesystem: stages, leases, pins, events and model folders."""
