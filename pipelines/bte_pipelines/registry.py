"""Every stage, source and importer, as `module:name`. Each is imported only when it is needed."""

STAGES = [
    f"bte_pipelines.stages.{name}:{name}"
    for name in [
        "population",
        "collect",
        "stats",
        "metrics",
        "ceiling",
        "roster",
        "train",
        "encode",
        "baseline",
        "clusters",
        "embed",
        "spies",
        "describe",
        "compare",
        "evaluate",
        "explain",
        "place",
        "report",
        "trial_report",
    ]
]
"""In the order in which they run, unless one needs a later one."""

SOURCES = [
    "bte_pipelines.sources.trials.source:RecordedTrials",
    "bte_pipelines.sources.trials.source:Trials",
    "bte_pipelines.sources.recorded:Recorded",
    "bte_pipelines.sources.rollouts.source:Rollouts",
]
"""A study belongs to the first that holds it."""

IMPORTERS = {
    "jaxaht": "bte_pipelines.sources.importers.jaxaht:import_jaxaht",
    "episodes": "bte_pipelines.sources.importers.episodes:import_episodes",
    "steps": "bte_pipelines.sources.importers.steps:import_steps",
    "minari": "bte_pipelines.sources.importers.minari:import_minari",
    "lerobot": "bte_pipelines.sources.importers.lerobot:import_lerobot",
    "overcooked": "bte_pipelines.sources.importers.overcooked:import_overcooked",
    "rplh": "bte_pipelines.sources.importers.rplh:import_rplh",
}
"""Each is `bte import NAME`, and `bte_pipelines.import_NAME`."""

EXPORTERS = {
    "minari": "bte_pipelines.exporters.minari",
    "huggingface": "bte_pipelines.exporters.huggingface",
}
"""Modules with `entries(inputs)`, the names that they will make, and `write(inputs, folder)`."""
