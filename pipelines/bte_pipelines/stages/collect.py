"""Have the source make the episodes that the lake lacks."""

from bte_pipelines.engine import Executor, Inputs, Stage, StudyWriter
from bte_pipelines.engine.missing import checked_shards, missing_shards


def _run(inputs: Inputs, writer: StudyWriter, executor: Executor) -> None:
    audit = checked_shards(writer.study, inputs)
    if inputs.source.shard_size(inputs):
        for shard in audit.damaged:
            writer.study.folder.remove(shard.path)
        missing = list(missing_shards(inputs, audit))
        writer.changed = bool(missing)
        inputs.source.play(inputs, missing, writer, executor)
        writer.study.list_shards({*audit.intact, *missing})
        if writer.changed:
            written = writer.study.episode_files()
            audit.stamps.update({s.path: written.get(s.path, "") for s in missing})
    writer.study.verified_shards.remember(audit.stamps)


collect = Stage("collect", _run, grows="up to date")
