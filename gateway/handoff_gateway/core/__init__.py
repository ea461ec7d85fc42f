"""The rules of handoffs and the blackboard, apart from any transport."""
