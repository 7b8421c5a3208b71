"""A control arm, which adds agents but no structure."""

from pydantic import Field

from harness import AgentStopped, Arm, Run


class Swarm(Arm):
    """Peers with full access work on the whole task in one checkout. Nobody coordinates them."""

    role_names = ("peer",)

    peers: int = Field(default=3, ge=1, le=100, strict=True)
    """How many agents."""

    async def solve(self, run: Run) -> None:
        async def work(number: int) -> AgentStopped | None:
            peer = run.agent("peer", instructions=run.prompt("peer", number=number, peers=self.peers))
            try:
                await peer.ask(run.task.prompt)
            except AgentStopped as stop:  # catching this lets the other peers go on
                return stop
            return None

        results = await run.together(work(number) for number in range(1, self.peers + 1))
        stops = [stop for stop in results if stop]
        if len(stops) == self.peers:
            raise stops[0]
