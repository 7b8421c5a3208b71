"""What people write and what is frozen: the trial file, tasks and the protocol."""
