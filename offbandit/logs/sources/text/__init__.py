"""Text files: cut into chunks, parsed on all cores, and typed over the whole log."""
