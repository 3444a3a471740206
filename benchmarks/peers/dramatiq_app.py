import os

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend

from benchmarks.peers import job

broker = RedisBroker(url=os.environ["BENCH_URL"], middleware=[])
broker.add_middleware(Results(backend=RedisBackend(url=os.environ["BENCH_URL"])))
dramatiq.set_broker(broker)
run = dramatiq.actor(job.run, store_results=True)
