"""Reading YAML that a user wrote, within limits."""

import json

from ruamel.yaml import YAML, YAMLError, events
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from bte_schemas.errors import InputError

MAX_BYTES = 128 * 1024
MAX_DEPTH = 16


def parse_yaml(text: bytes | str, source: str, limit: int = MAX_BYTES) -> object:
    if len(text) > limit:
        raise InputError(f"{source} is over the limit of {limit // 1024} KiB for settings.")
    try:
        text = text.decode(json.detect_encoding(text)) if isinstance(text, bytes) else text
        # Text copied from a web page or typed on a Mac has these, which look like spaces.
        text = text.replace("\N{NO-BREAK SPACE}", " ")
        _check_shape(text, source)
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = str(error.problem)[:200]
        if isinstance(error, DuplicateKeyError):
            problem = f"{problem.partition(' with value')[0]}. Keep one of the two"
        raise InputError(f"{source}{line}: {problem}.") from None
    except ReaderError as error:
        raise InputError(
            f"{source} holds a control character, at {error.position}. Remove it."
        ) from None
    except UnicodeDecodeError as error:
        raise InputError(
            f"{source} is not UTF-8 text ({error.reason}, at byte {error.start}). Save it as UTF-8."
        ) from None
    except InputError:
        raise
    except (YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{source} is not valid YAML: {str(error)[:200]}.") from None


def _check_shape(text: str, source: str) -> None:
    """Refuse deep nesting, and aliases of lists or mappings, which can grow exponentially."""
    depth, collections = 0, set()
    for event in YAML(typ="safe", pure=True).parse(text):
        where = f"{source}, line {event.start_mark.line + 1}"
        if isinstance(event, events.CollectionStartEvent):
            depth += 1
            collections.add(event.anchor)
        elif isinstance(event, events.CollectionEndEvent):
            depth -= 1
        elif isinstance(event, events.AliasEvent) and event.anchor in collections:
            raise InputError(f"{where}: an alias may only repeat a single value. Write it out.")
        if depth > MAX_DEPTH:
            raise InputError(f"{where}: nested deeper than the limit of {MAX_DEPTH} levels.")
