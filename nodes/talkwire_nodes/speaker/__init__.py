"""Speaker models, their store, and who is talking when."""
