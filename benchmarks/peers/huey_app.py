import os

from huey import RedisHuey

from benchmarks.peers import job

huey = RedisHuey("bench", url=os.environ["BENCH_URL"], blocking=True, notify_result=True)
run = huey.task()(job.run)
