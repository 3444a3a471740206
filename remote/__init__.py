"""Machines that are added over ssh.

Here, a *link* process per machine holds the ssh connection and serves a door. There, `attach` runs inside that
connection, and starts a worker that outlives it.
"""
