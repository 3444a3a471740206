"""Shortens a worker's default lease. `--lease` would also change what the lease means."""

_SITE = "import pitasks.workers.options\npitasks.workers.options.LEASE_SECONDS = {seconds}\n"


def with_short_lease(folder, seconds):
    """The variables for such a worker."""
    (site := folder / "short-lease").mkdir(exist_ok=True)
    (site / "sitecustomize.py").write_text(_SITE.format(seconds=seconds))
    return {"PYTHONPATH": str(site)}
