"""Voice activity detection: plain audio in, marked audio out."""
