"""The public functions. Each opens the log, runs one command and wraps what it found in a `Result`."""
