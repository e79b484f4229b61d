"""JSON and YAML as lists, `Pairs`, text and None. Names stay as typed: no, 007 and 1.10 are text."""

from __future__ import annotations

import json
from typing import Any

from .request import clean

MAX_YAML_DEPTH = 800


class Pairs:
    """A mapping that keeps every value of a repeated key."""

    def __init__(self, items: list[tuple[str, Any]]) -> None:
        self.items = [(clean(key), value) for key, value in items]


def parse_json(text: str, *, verbatim: bool = True) -> Any:
    hooks: Any = {"object_pairs_hook": Pairs, "parse_int": str, "parse_float": str, "parse_constant": str}
    try:
        return json.loads(text, **(hooks if verbatim else {}))
    except json.JSONDecodeError as error:
        cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        reason = "it ends too soon: is it cut off?" if cut else error.msg
        raise ValueError(f"line {error.lineno}, column {error.colno} is not valid JSON: {reason}") from None
    except RecursionError:
        raise ValueError("it is nested too deeply for JSON: use an edge list or Newick") from None


def parse_yaml(text: str) -> Any:
    try:
        import yaml
    except ImportError:
        raise ImportError("reading YAML needs PyYAML: pip install 'hypstructure[formats]'") from None
    try:
        return _compose(yaml, text)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"line {mark.line + 1}" if mark else "it"
        raise ValueError(f"{where} is not valid YAML: {getattr(error, 'problem', error)}") from None


def _compose(yaml: Any, text: str) -> Any:
    """Works from the parser's events, because PyYAML's own loaders recurse and drop repeated keys."""
    stack: list[tuple[Any, list[Any]]] = [(None, [])]
    anchors: dict[str, Any] = {}
    value: Any
    for event in yaml.parse(text, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
        line = event.start_mark.line + 1
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append((event, []))
            if len(stack) > MAX_YAML_DEPTH:
                raise ValueError(
                    f"line {line} is nested over {MAX_YAML_DEPTH:,} deep: use an edge list or Newick"
                )
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            event, value = stack.pop()
            if isinstance(event, yaml.MappingStartEvent):
                if not all(isinstance(key, str) for key in value[::2]):
                    raise ValueError(
                        f"the mapping at line {event.start_mark.line + 1} has a key that is no name"
                    )
                value = Pairs(list(zip(value[::2], value[1::2], strict=True)))
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise ValueError(f"line {line}: *{event.anchor} is undefined, or a cycle")
            value = anchors[event.anchor]
        elif isinstance(event, yaml.ScalarEvent):
            above, items = stack[-1]
            is_value = isinstance(above, yaml.MappingStartEvent) and len(items) % 2 and items[-1] != "name"
            is_null = not event.style and event.value in (
                ("", "~", "null", "Null", "NULL") if is_value else ("",)
            )
            value = None if is_null else event.value
        else:
            continue
        anchors[event.anchor] = value
        stack[-1][1].append(value)
    documents = [document for document in stack[0][1] if document is not None]
    if len(documents) != 1:
        raise ValueError(f"it holds {len(documents)} YAML documents, and needs one")
    return documents[0]
