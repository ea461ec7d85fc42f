"""Who gets a handoff: the directory of agents, routes, bids and offers."""
