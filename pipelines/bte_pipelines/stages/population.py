"""Train a best response for each teammate that has none, and keep it in the study."""

from bte.policies.policy import Policy
from bte.ppo.core import League, learn
from bte.ppo.leagues import best_response
from bte.seeding import stream
from bte_pipelines.cluster import Cluster
from bte_pipelines.job import Job
from bte_pipelines.progress import Advance, bar
from bte_pipelines.roster import Member


def run(job: Job, cluster: Cluster) -> None:
    steps, study, record = job.config.population.steps, job.study, job.record
    teammates = {name: job.policy("teammates", name) for name in job.lacking_a_best_response}
    leagues = {name: best_response(job.game, policy, steps) for name, policy in teammates.items()}

    def train_all(advance: Advance) -> None:
        tasks = (
            (name, leagues[name], teammates[name], job.config.seed, advance) for name in leagues
        )
        for name, policy in cluster.map(_train, tasks):
            study.folder.publish(study.policy_path("best_responses", name), policy.to_bytes())
            record.policies["best_responses"][name] = Member(policy, steps).record()
            study.save(record)

    with bar(
        "population", sum(league.settings.updates for league in leagues.values()), "updates"
    ) as advance:
        cluster.watch(train_all, advance)


def _train(
    name: str, league: League, teammate: Policy, seed: int, advance: Advance
) -> tuple[str, Policy]:
    for snapshot in learn(league, stream(seed, "best_response", name), teammate.params):
        latest = snapshot
        advance(1)
    return name, latest.member(0)
