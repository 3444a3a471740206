import os

from celery import Celery

from benchmarks.peers import job

app = Celery("bench", broker=os.environ["BENCH_URL"], backend=os.environ["BENCH_URL"])
# With a prefetch limit, the thread pool stalls for seconds whenever it fills.
app.conf.worker_prefetch_multiplier = 0
run = app.task(job.run, name="run")
