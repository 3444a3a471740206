# A pitasks worker. Build on it to add what your tasks need.
FROM node:22-bookworm-slim AS node

FROM python:3.11-slim-bookworm

# Workspaces need git, and sandboxes bubblewrap. Claude Code's own sandbox needs socat and ripgrep too.
RUN apt-get update && apt-get install --yes --no-install-recommends git git-lfs bubblewrap socat ripgrep \
    && rm -rf /var/lib/apt/lists/*

# The programs that subagents run in. Build with `--build-arg AGENTS=` to leave them out.
ARG AGENTS="@earendil-works/pi-coding-agent @anthropic-ai/claude-code @openai/codex"
COPY --from=node /usr/local /usr/local
RUN if [ -n "$AGENTS" ]; then npm install --global $AGENTS && npm cache clean --force; fi

# A subagent in Claude Code or Codex gets its tools through the `mcp` extra.
COPY . /tmp/pitasks
RUN pip install --no-cache-dir '/tmp/pitasks[mcp]' && rm -rf /tmp/pitasks

RUN useradd --create-home --uid 10001 pitasks && install --directory --owner pitasks /work
USER pitasks
WORKDIR /work
ENTRYPOINT ["pitasks-worker"]
