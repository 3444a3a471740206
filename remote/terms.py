"""What an added machine's grant needs to know of subagents and of messages."""

import msgspec

from pitasks.agents.plan import decode_plan
from pitasks.broker.stored import Spec, TaskState
from pitasks.relay import events
from pitasks.relay.messages import Envelope


class Terms:
    def lent_by(self, spec: Spec) -> list[str]:
        plan = decode_plan(spec.agent) if spec.agent else None
        return [*spec.sources, *filter(None, (plan.previous, plan.conversation) if plan else ())]

    def event(self, state: TaskState, role: str, envelope: bytes) -> bytes:
        return events.retold(state, role, msgspec.json.decode(envelope, type=Envelope).text)
