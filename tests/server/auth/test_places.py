from base64 import b64encode

import pytest
from aiohttp.test_utils import make_mocked_request

from handoff_gateway.server.auth.places import IN_RELAYS, IN_ROOMS, OFFERS, USUAL, read_token
from handoff_gateway.server.filtering.call import Call
from handoff_gateway.server.relay.vault import remove_tokens

BASIC = b64encode(b"ann:t0k").decode()


@pytest.mark.parametrize(
    ("headers", "usual", "in_rooms", "in_relays"),
    [
        ({}, "", "", ""),
        ({"Authorization": "bearer  t0k"}, "t0k", "t0k", "t0k"),
        ({"Authorization": "t0k"}, "", "", "t0k"),
        ({"Authorization": f"Basic {BASIC}"}, "", "t0k", BASIC),
        ({"Authorization": "Basic é", OFFERS: "bearer.t0k"}, "t0k", "t0k", "é"),
        ({"X-Api-Key": "t0k"}, "", "", "t0k"),
        ({"X-Api-Key": "", OFFERS: "chat, bearer.t0k"}, "t0k", "t0k", "t0k"),
        ({OFFERS: "openai-insecure-api-key.t0k"}, "", "", "t0k"),
    ],
)
def test_each_kind_of_route_reads_its_own_places(headers, usual, in_rooms, in_relays):
    request = make_mocked_request("GET", "/", headers)
    found = [read_token(request, places).token for places in (USUAL, IN_ROOMS, IN_RELAYS)]
    assert found == [usual, in_rooms, in_relays]


@pytest.mark.parametrize("place", IN_RELAYS, ids=str)
async def test_the_relay_empties_every_place_that_it_reads(place):
    headers = {place.header: f"{place.prefix}t0k"} if place.header else {}
    request = make_mocked_request("GET", "/?a=%26" if headers else "/?key=t0k&a=%26", headers)
    assert read_token(request, IN_RELAYS).token == "t0k"
    remove_tokens(call := Call.of(request))
    assert (call.query, "".join(call.headers.values())) == ("a=%26", "")
