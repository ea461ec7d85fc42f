"""A stream: the text of a request or a reply, in numbered *chunks* on named *channels*.

Its *writer* scans each chunk and appends it to the *log*, which *followers* read. A risky finding
*cuts* the stream: live delivery stops there. At its end the stream is *sealed*: scanned again,
whole, and written to the blackboard. A writer that starts over *replays* what the log has.
In a conversation each *turn* is such a stream, and one writer goes from turn to turn.
"""
