"""Check that a server's stream folds into its unstreamed body."""
