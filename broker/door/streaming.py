"""A connection through a door that has subscribed to a stream. From then on it can only publish on the twin channel."""

import contextlib
import socket

import hiredis

from pitasks.broker.address import Address
from pitasks.broker.door.grant import Grant
from pitasks.broker.streams.duplex import Duplex, Subscription, twin_of, wait_for
from pitasks.broker.streams.ledger import LARGEST_PIECE_BYTES
from pitasks.machine.named_pipes import Pipes

_LOOK_SECONDS = 0.5


def relay(
    connection: socket.socket | Pipes,
    reader: hiredis.Reader,
    requests: list[object],
    address: Address,
    channel: bytes,
    grant: Grant,
) -> None:
    """Blocks until either side closes. `requests` and then `reader` have what came after the request to subscribe."""
    with contextlib.closing(Subscription(address, channel)) as subscription:
        client, redis, allowed = Duplex(connection), subscription.duplex, [b"PUBLISH", twin_of(channel)]
        unparsed = 0
        while not grant.is_revoked and unparsed < 2 * LARGEST_PIECE_BYTES:
            for request in requests:
                if not (isinstance(request, list) and request[:-1] == allowed and isinstance(request[-1], bytes)):
                    return
                subscription.publish(request[-1])
                unparsed = 0
            requests = []
            client.flush()
            redis.flush()
            hears_client, hears_redis = (other.unsent_bytes < LARGEST_PIECE_BYTES for other in (redis, client))
            wait_for([*client.awaited(reads=hears_client), *redis.awaited(reads=hears_redis)], _LOOK_SECONDS)
            if hears_redis and (data := redis.read()):
                client.write(data)
            if hears_client and (data := client.read()):
                reader.feed(data)
                requests, unparsed = list(iter(reader.gets, False)), unparsed + len(data)
