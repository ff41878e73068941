"""Running a page of the docs as its reader would."""

import re
import runpy
import shlex

from support import ROOT, bte


class Page:
    def __init__(self, name):
        self.text = (ROOT / "docs" / name).read_text()

    def save(self, folder, lake, monkeypatch):
        for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", self.text, re.DOTALL):
            (folder / name).write_text(text)
        monkeypatch.chdir(folder)
        monkeypatch.setenv("BTE_LAKE", lake.url)

    def follow(self, lake, mention, *more):
        """Run the block of commands that mentions this, and give what the last one printed."""
        blocks = re.findall(r"```sh\n(.*?)```", self.text, re.DOTALL)
        (block,) = (text for text in blocks if mention in text)
        for program, *arguments in map(shlex.split, block.splitlines()):
            if program == "python":
                runpy.run_path(arguments[0], run_name="__main__")
            else:
                reply = bte(lake, *arguments, *more)
                assert reply.code == 0, reply.err
        return reply.out
