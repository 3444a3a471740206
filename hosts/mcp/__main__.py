"""What `pitasks install` has a host run: `python -m pitasks.hosts.mcp [HOST]`."""

import sys

from pitasks.hosts.mcp import serve

serve(*sys.argv[1:2])
