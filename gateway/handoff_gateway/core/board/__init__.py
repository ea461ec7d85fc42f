"""The blackboard: versioned entries, who may touch them, and watches."""
