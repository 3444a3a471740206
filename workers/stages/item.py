"""An item of a map: its text takes the place of each `{}` in the command that all of them share."""

from msgspec.structs import replace

from pitasks.records.items import unspelt
from pitasks.records.placeholders import filled
from pitasks.workers.run_context import RunContext, stage


@stage(when=lambda run: run.state.item)
def item(run: RunContext) -> None:
    spec, text = run.spec, unspelt(run.state.name)
    words = filled(spec.argv or [spec.line or b""], spec.quotings, text, spec.shards)
    run.spec = replace(spec, argv=words) if spec.argv else replace(spec, line=words[0])
    run.environment[b"PITASKS_ITEM"] = text
    if spec.shards:
        run.environment[b"PITASKS_SHARDS"] = b"%d" % spec.shards
