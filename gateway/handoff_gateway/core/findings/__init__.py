"""Which credential was seen where, and who got it. No value is ever kept here.

A *fingerprint* names a credential. A *record* counts its sightings at one *origin*: a sender, a
receiver and a place. The *recorder* gathers sightings, and the *repository* stores them in
batches, with a summary of each credential and the *alerts* that are due.
"""
