"""Writes docs/variables.md from the specification that validates the variables. `make docs` runs it."""

from itertools import groupby

from ansible_collections.cpubench.llm.plugins.plugin_utils.planning.settings import PREFIX, VARIABLES

INTRODUCTION = """# Variables

Set any of these for a host or a group, or with `-e`. Lists also take comma-separated text, booleans take text, and
mappings take `a=1,b=2`. Empty text means the default. A mistyped name is an error. Relative paths mean the folder where
you ran the command.

`make docs` writes this page from `plugins/plugin_utils/planning/settings.py`.
"""


def page():
    lines = [INTRODUCTION]
    for section, fields in groupby(VARIABLES.values(), lambda field: field.metadata["section"]):
        lines += [f"## {section}", "", "| Variable | Default | Meaning |", "| --- | --- | --- |"]
        for field in fields:
            default = field.metadata["default"]
            shown = "" if default in (None, [], {}) else f"`{str(default).lower()}`"
            lines.append(f"| `{PREFIX}{field.name}` | {shown} | {field.metadata['doc']} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(page(), end="")
