"""Starting, supervising and stopping gateway processes.

`run` serves one gateway. Under `--workers N`, a *supervisor* keeps N *workers* alive, each a whole
gateway on the same port. The *address* file tells local commands where they listen.
"""
