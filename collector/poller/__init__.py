"""Asks an API where its quotas stand: what to send, how to read the answer, when to ask again."""

from collector.poller.answers import Answer, ask
from collector.poller.kinds import KINDS, PollKind
from collector.poller.question import Question
from collector.poller.schedule import Charge
from collector.poller.statuses import Usage

__all__ = ["KINDS", "Answer", "Charge", "PollKind", "Question", "Usage", "ask"]
