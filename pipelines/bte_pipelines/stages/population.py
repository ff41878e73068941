"""Train the teammates and best responses that the study lacks, and keep them in it."""

from collections import defaultdict
from functools import partial

from bte.policies.policy import Policy
from bte.ppo import leagues
from bte.ppo.core import learn
from bte.seeding import stream
from bte_pipelines.engine.inputs import Job
from bte_pipelines.executors.ray_executor import Cluster
from bte_pipelines.progress import Advance, bar
from bte_pipelines.sources.rollouts.policies import Member, learning, response_steps, training_note
from bte_schemas.config import Learn
from bte_schemas.record import Role


def run(job: Job, cluster: Cluster) -> None:
    game, config = job.game, job.config
    entries = {entry.name: entry for entry in config.teammates if entry.name in job.untrained}
    by_league: dict[Learn, dict[str, Learn]] = defaultdict(dict)
    for name, entry in entries.items():
        if recipe := learning(entry, config, game):
            by_league[recipe.model_copy(update={"snapshot": 1.0, "member": 0})][name] = recipe
    former_partners: dict[str, Policy] = {}

    def keep(role: Role, name: str, policy: Policy) -> None:
        if name not in job.record.policies[role]:
            note = training_note(role, entries[name], config, game)
            job.study.folder.publish(job.study.policy_path(role, name), policy.to_bytes())
            job.record.policies[role][name] = Member(policy, note).record()
            job.study.save(job.record)

    def train_teammates(advance: Advance) -> None:
        tasks = ((job, league, wanted, advance) for league, wanted in by_league.items())
        for learned in cluster.accelerate(_run_league, tasks):
            for name, (teammate, partner) in learned.items():
                keep("teammates", name, teammate)
                former_partners[name] = partner

    def train_responses(steps: dict[str, int], advance: Advance) -> None:
        tasks = ((job, name, steps[name], former_partners.get(name), advance) for name in steps)
        for name, policy in cluster.accelerate(_respond, tasks):
            keep("best_responses", name, policy)

    if by_league:
        with bar("population", sum(league.steps for league in by_league), "steps") as advance:
            cluster.watch(train_teammates, advance)
    lacking = entries.keys() - job.record.policies["best_responses"].keys()
    if steps := {name: response_steps(entries[name], config, game) for name in sorted(lacking)}:
        with bar("population", sum(steps.values()), "steps") as advance:
            cluster.watch(partial(train_responses, steps), advance)


def _run_league(
    job: Job, recipe: Learn, wanted: dict[str, Learn], advance: Advance
) -> dict[str, tuple[Policy, Policy]]:
    """Each teammate at its snapshot, with its partner at the end, from which its BR starts."""
    league, teammates = leagues.league_for(job.game, recipe), {}
    key = stream(job.config.seed, recipe.method, str(recipe.seed))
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
    job: Job, name: str, steps: int, start: Policy | None, advance: Advance
) -> tuple[str, Policy]:
    teammate = job.policy("teammates", name)
    league = leagues.best_response(job.game, teammate, steps)
    key = stream(job.config.seed, "best_response", name)
    snapshots = learn(league, key, teammate.seated(job.game)[1], start.params if start else None)
    for update, snapshot in enumerate(snapshots, 1):
        latest = snapshot
        advance(league.settings.steps_in(update))
    return name, latest.member(0)
