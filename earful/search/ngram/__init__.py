"""N-gram models of words: reading and making ARPA files, and fitting one to a speech model's tokens."""
