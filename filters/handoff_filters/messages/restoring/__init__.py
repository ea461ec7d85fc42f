"""The round trip: values become handles on the way to a model, and values again in its calls.

A *local tool* edits files or runs a shell on the client. A *trip* is one exchange of one client:
it hides what a request holds, if that offers a local tool. Its *restorer* holds each local call
of the reply whole, and then gives it its values back, or *refuses* it. A client's values outlast
the trip in a *memory*. Nothing here is written to disk.
"""

from handoff_filters.messages.restoring.memory import Memory
from handoff_filters.messages.restoring.replies import OpenCall, Restorer
from handoff_filters.messages.restoring.trip import Incomplete, Trip, concerns_a_trip

__all__ = ["Incomplete", "Memory", "OpenCall", "Restorer", "Trip", "concerns_a_trip"]
