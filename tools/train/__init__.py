"""Scripts that make the parameters and audio that Talkwire ships."""
