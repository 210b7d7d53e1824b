"""The recipes for the codec's tables, its encoder's choices and its test vectors."""
