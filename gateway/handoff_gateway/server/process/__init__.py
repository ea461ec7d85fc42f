"""Starting, supervising and stopping gateway processes."""
