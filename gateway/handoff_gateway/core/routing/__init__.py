"""Who gets a handoff.

A *route* chooses an agent: by rule, by capability in the *directory*, by a model or by *bids*.
That agent's *contract* may refuse the work. Otherwise the attempt waits in its *inbox*, or in a
*queue*, until it is *offered* to a *consumer*: a connection that has asked for work.
"""
