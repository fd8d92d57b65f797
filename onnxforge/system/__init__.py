"""What the operating system does for us: atomic files, locks, worker processes and memory."""
