"""One file a noun: signatures and help, nothing else."""
