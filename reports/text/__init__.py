"""What is written to a terminal or sent in a message."""
