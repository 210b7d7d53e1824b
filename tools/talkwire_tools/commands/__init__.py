"""One module per group of commands. Each imports what is slow inside the command that needs it."""
