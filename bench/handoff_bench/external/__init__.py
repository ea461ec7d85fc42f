"""Measuring other people's systems.

An *endpoint* is any server that streams text, and a *call* is one request to it with the times at
which its reply came. A *proxy* stands between the benchmark's client and its *mock model*, which
plays a *script* for each request. Client and model share the generator's process, and its clock.
"""
