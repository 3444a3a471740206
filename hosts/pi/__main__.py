import os

from pitasks.hosts.pi.bridge import serve

serve()
os._exit(0)  # threads that are still in a wait have nobody left to answer
