include('queues')

local function create_job(task, job)
  call('HSET', RQ_JOB .. task.id, 'data', job.data, 'origin', RQ_PREFIX .. task.queue, 'description', task.name or '',
    'created_at', job.created_at, 'enqueued_at', job.created_at, 'status', task.phase == 'blocked' and 'deferred' or 'queued',
    'timeout', '-1', 'result_ttl', RETENTION_SECONDS, 'failure_ttl', RETENTION_SECONDS)
end
