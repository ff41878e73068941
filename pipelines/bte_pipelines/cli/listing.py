"""What `bte ls` prints."""

import posixpath

from bte_pipelines.cli.display import print_table
from bte_pipelines.config.settings import presets
from bte_schemas.config import SPLITS
from bte_schemas.errors import InputError, listed
from bte_storage import Lake
from bte_storage.replacement import successor
from bte_storage.study import REPORT


def list_lake(lake: Lake) -> None:
    from bte.games.registry import GAMES
    from bte.policies.catalogue import bundled_policies
    from bte_pipelines.engine.plan import Plan

    print(f"Studies in {lake.url}: {', '.join(lake.studies()) or 'none'}")
    print(f"Presets: {', '.join(presets())}")
    names = dict.fromkeys(stage.name for stage in Plan(()).declared)
    print(f"Stages: {', '.join(names)}")
    games_by_policy: dict[str, list[str]] = {}
    for game in GAMES.values():
        for policy in bundled_policies(game):
            games_by_policy.setdefault(policy, []).append(game.name)
    rows = ([policy, ", ".join(games)] for policy, games in games_by_policy.items())
    print_table(["policy", "games"], rows, "Bundled policies")


def list_study(lake: Lake, name: str, with_tables: bool = True) -> None:
    views = lake.views(name)
    study, config = views.study, views.record.config
    print(f"{study.folder.url()}: {views.record.game_name}, seed {config.seed}")
    if views.record.agents:
        print(f"Agents: {views.record.agents}")
    print(f"{'Conditions' if config.boxnet else 'Teammates'}: {listed(config.names, 128)}")
    if unselected := sorted(views.record.policies["teammates"].keys() - set(config.names)):
        print(f"Stored but not selected: {', '.join(unselected)}")
    if config.fixed_partners or views.record.cross_play:
        print(f"Partners: {', '.join(views.record.partners)}")
    if responses := views.record.policies["best_responses"]:
        sources = ([teammate, entry.source] for teammate, entry in sorted(responses.items()))
        print_table(["teammate", "its best response"], sources, "Policies")
    shards = study.shards(views.record)
    counts = []
    for split in SPLITS:
        sizes = [len(shard.indices) for shard in shards if shard.split == split]
        counts.append(
            [split, f"{views.record.count(split):,}", f"{sum(sizes):,}", f"{len(sizes):,}"]
        )
    print_table(["split", "asked for", "stored", "shards"], counts, "Episodes")
    if not with_tables:
        return
    print("\nTables")
    for view in filter(views.applies, views.names):
        try:
            where = posixpath.commonpath([url.rpartition("/")[0] for url in views.urls(view)])
            where = where.removeprefix(posixpath.normpath(study.folder.url()) + "/")
        except InputError:
            where = "not ready"
        print(f"{view:<19} {where}")
    report = study.result("report", views.record.keys["report"])
    if report.sealed:
        print(f"\nFigures and tables: {report.folder.url()}")
    if successor(study).exists:
        print("A replacement is unfinished. Run its command again, with --replace, to go on.")
    if study.folder.has(REPORT):
        print(f"Latest report: {study.folder.url(REPORT)}")
