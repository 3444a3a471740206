# A Redis and its workers. docs/guides/deployment.md explains the settings.
#
#   echo "PITASKS_PASSWORD=$(openssl rand -hex 24)" > .env
#   docker compose up --detach --build --scale worker=3
name: pitasks

services:
  redis:
    image: redis:7-bookworm
    user: redis
    restart: unless-stopped
    ports:
      - "${PITASKS_BIND:-127.0.0.1}:${PITASKS_PORT:-6379}:6379"
    volumes:
      - redis:/data
    environment:
      REDISCLI_AUTH: "${PITASKS_PASSWORD:?set one in .env, for example from openssl rand -hex 24}"
      # The least that pitasks needs.
      RULES: >-
        ~pitasks:* ~pi-async-tasks/* ~rq:job:* ~rq:worker:* ~rq:*:pitasks.* ~rq:queues ~rq:workers ~rq:suspended
        +acl|dryrun +eval +evalsha +info +ping +select +time +copy +del +exists +expire +persist +pexpire +pttl +rename +scan +unlink
        +decrby +get +getex +getrange +incr +incrby +mget +set
        +hdel +hexists +hget +hgetall +hincrby +hincrbyfloat +hkeys +hlen +hmget +hset +hsetnx +hvals
        +blmpop +llen +lmpop +lpop +lpos +lrange +lrem +ltrim +rpush +sadd +scard +sismember +smembers +srandmember +srem
        +zadd +zcard +zincrby +zmpop +zpopmin +zrange +zrangebyscore +zrank +zrem +zremrangebyscore +zscan +zscore
        +xack +xadd +xclaim +xdel +xgroup|create +xgroup|delconsumer +xinfo|consumers +xpending +xrange
        +xreadgroup +xtrim &pitasks:stream:* +hello +publish +subscribe
    # The settings go in on stdin, so that the password is in no command line.
    # `default` can't log in, but keeps its rights: Redis replays its append-only file as that user.
    command:
      - sh
      - -c
      - |
        case "$$REDISCLI_AUTH" in *[!A-Za-z0-9._~-]*)
          echo "PITASKS_PASSWORD goes into a URL; use only letters, digits and . _ ~ -" >&2; exit 2
        esac
        exec redis-server - "$$@" <<END
        appendonly yes
        appendfsync always
        save ""
        maxmemory-policy noeviction
        user default off ~* &* +@all
        user pitasks on >$$REDISCLI_AUTH $$RULES
        END
      - redis
    healthcheck:
      test: ["CMD-SHELL", "redis-cli --user pitasks exists pitasks:nothing | grep -qx 0"]
      interval: 10s
      timeout: 5s
      start_period: 2m

  worker:
    build: .
    restart: unless-stopped
    depends_on:
      redis:
        condition: service_healthy
    environment:
      PITASKS_URL: "redis://pitasks:${PITASKS_PASSWORD}@redis:6379"
    command: ["default"]
    # SIGTERM drains a worker. Tasks that are still running after this long are lost.
    stop_grace_period: 1h
    healthcheck:
      test: ["CMD", "python", "-m", "pitasks.workers.health"]
      interval: 30s
      timeout: 15s
      start_period: 30s

volumes:
  redis:
