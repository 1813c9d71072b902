from dataclasses import dataclass

from tokendyno.core.samples import Request
from tokendyno.wire.exchange import Exchange


@dataclass
class Budget:
    """Tokens, in and out. A request is charged the most that it can cost, and refunded when it ends."""

    limit: int | None = None
    spent: int = 0

    def charge(self, request: Request) -> bool:
        if self.limit is not None and self.spent + request.most_tokens > self.limit:
            return False
        self.spent += request.most_tokens
        return True

    def settle(self, exchange: Exchange) -> None:
        usage = exchange.usage
        if usage and usage.prompt_tokens and not exchange.error:
            self.spent += usage.prompt_tokens + (usage.completion_tokens or 0) - exchange.request.most_tokens
        elif 400 <= (exchange.status or 0) < 500:  # refused before any work
            self.spent -= exchange.request.most_tokens
