"""Train the teammates and best responses that the study lacks, and keep them in it."""

from collections import defaultdict
from functools import partial

from bte.games.base import TEAMMATE
from bte.policies.policy import Policy
from bte.ppo import leagues
from bte.ppo.core import learn
from bte.seeding import stream
from bte_pipelines.engine.capabilities import TEAMMATES
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.stage import Stage
from bte_pipelines.engine.writer import StudyWriter
from bte_pipelines.executors.base import Executor
from bte_pipelines.progress import Advance, bar, say
from bte_pipelines.sources.rollouts.loading import Member
from bte_pipelines.sources.rollouts.policies import learning, response_steps, training_note
from bte_schemas.config import Learn
from bte_schemas.record import Role

Player = tuple[Role, str]


def _run(inputs: Inputs, writer: StudyWriter, executor: Executor) -> None:
    if not inputs.untrained:
        return
    names = ", ".join(dict.fromkeys(name for _, name in inputs.untrained))
    responses = inputs.record.has_best_responses
    say("population", f"{'no best response yet, so ' * responses}training for: {names}")
    game, config, known = inputs.game, inputs.config, inputs.record.known
    by_league: dict[Learn, dict[Player, Learn]] = defaultdict(dict)
    for role, name in inputs.untrained:
        # A best response starts from the partner that its teammate learned with.
        player: Player = "teammates" if role == "best_responses" else role, name
        if recipe := learning(known(role)[name], config, game):
            by_league[recipe.model_copy(update={"snapshot": 1.0, "member": 0})][player] = recipe
    former_partners: dict[str, Policy] = {}

    def keep(role: Role, name: str, policy: Policy) -> None:
        if name not in inputs.record.policies[role]:
            note = training_note(role, known(role)[name], config, game)
            writer.store_policy(role, name, policy, Member(policy, note).record())

    def train_teammates(advance: Advance) -> None:
        tasks = ((inputs, league, wanted, advance) for league, wanted in by_league.items())
        for learned in executor.accelerate(_run_league, tasks):
            for (role, name), (teammate, partner) in learned.items():
                keep(role, name, teammate)
                former_partners[name] = partner

    def train_responses(steps: dict[str, int], advance: Advance) -> None:
        tasks = ((inputs, name, steps[name], former_partners.get(name), advance) for name in steps)
        for name, policy in executor.accelerate(_respond, tasks):
            keep("best_responses", name, policy)

    if by_league:
        with bar("population", sum(league.steps for league in by_league), "steps") as advance:
            executor.watch(train_teammates, advance)
    if steps := {
        name: response_steps(known(r)[name], config, game) for r, name in inputs.untrained
    }:
        with bar("population", sum(steps.values()), "steps") as advance:
            executor.watch(partial(train_responses, steps), advance)


def _run_league(
    inputs: Inputs, recipe: Learn, wanted: dict[Player, Learn], advance: Advance
) -> dict[Player, tuple[Policy, Policy]]:
    """Each teammate at its snapshot, with its partner at the end, from which its BR starts."""
    league, teammates = leagues.league_for(inputs.game, recipe), {}
    key = stream(inputs.config.seed, recipe.method, str(recipe.seed))
    for update, snapshot in enumerate(learn(league, key), 1):
        advance(league.settings.steps_in(update))
        for name, own in wanted.items():
            if update == leagues.snapshot_update(league, own):
                teammates[name] = snapshot.member(leagues.members(own)[0])
    return {
        name: (teammates[name], snapshot.member(leagues.members(own)[1]))
        for name, own in wanted.items()
    }


def _respond(
    inputs: Inputs, name: str, steps: int, start: Policy | None, advance: Advance
) -> tuple[str, Policy]:
    teammate = inputs.policy("teammates", name).for_seat(TEAMMATE)
    league = leagues.best_response(inputs.game, teammate, steps)
    key = stream(inputs.config.seed, "best_response", name)
    snapshots = learn(league, key, teammate.seated(inputs.game)[1], start.params if start else None)
    for update, snapshot in enumerate(snapshots, 1):
        latest = snapshot
        advance(league.settings.steps_in(update))
    return name, latest.member(0)


population = Stage("population", _run, requires=[TEAMMATES], grows="nothing to train")
