"""Who is calling.

A request carries a token in a `Place`. `Access` turns that into a `Caller`: an agent, or the
operator. `Connections` closes a caller's connections when `Accounts` revokes its token.
"""
