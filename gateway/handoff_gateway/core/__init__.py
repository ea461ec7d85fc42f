"""The rules of handoffs and the blackboard, apart from any transport.

A *node* is one gateway process; several may share a store. A *peer* is an agent on one
connection, and an *outlet* is where its frames go. Each line imports only from those below it:

    session       one connection's frames
    gateway       builds the services and wires them together
    operations/   what callers, callees, the operator and time do to a handoff
    routing/      who gets a handoff
    handoffs/     a handoff's record, its transitions, and its storage
    streams/ board/   a stream's writer and log; the blackboard
    the other modules, which know nothing of the above
"""
