"""One agent's use of the model in one step: limits, retries and the meter."""

import asyncio
import random
from dataclasses import replace

import msgspec

from seatrial.errors import ModelError
from seatrial.models.answer import MALFORMED, Answer
from seatrial.models.client import Listener, ModelClient, Request
from seatrial.models.clock import Clock
from seatrial.models.conversation import Conversation, Reply, Turn
from seatrial.models.failures import FAULTS
from seatrial.models.usage import Budget, LimitReached, Limits, Usage
from seatrial.models.wire import encode_each, without_nulls

# Nothing acts on a late reply, so it may run this long past the limit to bring its exact counts.
GRACE = 30


class Model:
    def __init__(
        self,
        client: ModelClient,
        limits: Limits | None = None,
        budget: Budget | None = None,
        usage: Usage | None = None,
    ) -> None:
        self.client, self.endpoint = client, client.endpoint
        self.limits, self._budget = limits or Limits(), budget or Budget()
        self.usage = usage or Usage()
        self.context_window = self.endpoint.context_window
        self.deadline: asyncio.Timeout | None = None
        """The running time limit. It is moved back by the time that the endpoint's faults cost."""
        self.outage: str | None = None
        """Why the latest attempt failed, if no request can have brought that about."""
        self._clock = Clock()
        self._turns = self._tokens = 0

    @property
    def was_called(self) -> bool:
        return bool(self._turns or self.usage.calls)

    @property
    def is_overdue(self) -> bool:
        return self._clock.is_overdue

    async def complete(self, conversation: Conversation) -> Reply:
        """Get the model's next reply, and add it to the conversation.

        After a reply that came too late, the deadline fires at the caller's next `await`.
        """
        await asyncio.sleep(0)  # Or a loop of calls alone would hold off a deadline for ever.
        self.begin_turn()
        answer = await self.call(request := self.request(conversation))
        if not self.usage.calls:
            answer.blame_reply_limit(request.body)
        if answer.cause in ("context_overflow", "refusal", "garbled"):
            return Reply(answer.cause, usage=answer.usage, rejection=answer.message)
        if not answer.ending:
            answer.raise_error()
        try:
            reply, messages = answer.wire.reply(answer.ending, conversation)
        except MALFORMED as error:
            problem = self.endpoint.redact(f"{type(error).__name__}: {error}")
            raise ModelError(
                f"The reply is not valid {self.endpoint.protocol}. {problem}"
            ) from None
        if reply.tool_calls and not conversation.tools:  # Unanswered, they would spoil the history.
            conversation.add_assistant(reply.text)
        else:
            conversation.turns.append(Turn("assistant", wire=encode_each(messages)))
        return replace(reply, usage=answer.usage)

    def begin_turn(self) -> None:
        # Its own limits come first: an agent that has used them up is graded, whatever is spent.
        if self.limits.max_turns is not None and self._turns >= self.limits.max_turns:
            raise LimitReached("turn_limit")
        if self.limits.max_tokens is not None and self._tokens >= self.limits.max_tokens:
            raise LimitReached("token_limit")
        self._budget.check()
        self._turns += 1

    def request(self, conversation: Conversation) -> Request:
        wire, endpoint = self.client.wire, self.endpoint
        body = without_nulls(wire.request(conversation, endpoint))
        body["stream"] = endpoint.params.get("stream", body["stream"])
        return Request(wire.route, msgspec.json.encode(wire.with_settings(body, endpoint)))

    async def call(self, request: Request, relay: Listener | None = None) -> Answer:
        """The first answer that is no passing fault, or the last that there was patience for.

        A stream that has begun to reach `relay` cannot be tried again.
        """

        def listen(events: str) -> None:
            if not answer.wire.body.get("error"):
                self._clock.heard(0 if relay else GRACE)
            if relay:
                relay(events)

        policy, started = self.client.retries, self._clock.now()
        attempts, refunded = 0, 0.0
        with self._clock.waiting(self.deadline):
            while True:
                attempts += 1
                answer = Answer(self.client.wire())
                try:
                    await self.client.send(request, answer, listen)
                finally:
                    self._meter(request, answer)
                self.outage = answer.message if answer.is_outage else None
                if answer.cause not in FAULTS:
                    self._tokens += answer.usage.input_tokens + answer.usage.output_tokens
                    self._clock.heard()
                    return answer
                is_in_doubt = relay is not None and not answer.is_outage
                # Also after a lasting fault, or the deadline could fire and hide the error.
                refunded += self._clock.refund(started, is_in_doubt=is_in_doubt)
                answer.refunded = refunded
                if answer.cause != "transient":
                    return answer
                if relay and answer.wire.streamed:
                    self._turns -= 1  # The caller will ask again.
                    return answer
                if self._gives_up(answer, attempts, self._clock.now() - started):
                    return answer
                if attempts == 1 and not answer.status:
                    continue  # Most often the server had closed a connection from the pool.
                delay = min(policy.first_delay * 2 ** (attempts - 1), policy.longest_delay)
                # The jitter keeps trials that failed together from coming back together.
                await asyncio.sleep(answer.retry_after + delay * random.uniform(0.5, 1))
                refunded += self._clock.refund(started, is_in_doubt=is_in_doubt)

    def take_back_refund(self, answer: Answer) -> None:
        with self._clock.waiting(self.deadline):
            self._clock.extend(-answer.refunded)

    def _gives_up(self, answer: Answer, attempts: int, seconds: float) -> bool:
        """If so, the answer's message then says why."""
        policy = self.client.retries
        if answer.is_unreachable and attempts >= policy.attempts_to_find:
            answer.cause = "access"
            answer.message += "\nCheck --model-base-url, and that the server is running."
            return True
        if attempts >= policy.attempts or seconds >= policy.give_up_after:
            answer.message = f"Gave up after {attempts} attempts. {answer.message}"
            return True
        return False

    def _meter(self, request: Request, answer: Answer) -> None:
        cached_share = self.usage.cached_tokens / (self.usage.input_tokens or 1)
        answer.usage, extras = answer.count(len(request.body), cached_share)
        if self.endpoint.pricing and answer.usage.calls:
            answer.usage.cost_usd = self.endpoint.pricing(answer.usage, extras)
            self._budget.spent_usd += answer.usage.cost_usd
        self.usage.add(answer.usage)
