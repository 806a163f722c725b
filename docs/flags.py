"""Prints docs/flags.md from the option dataclasses. Run it with `make docs`."""

import importlib

from uer.cli import VERBS
from uer.commands.parser import default_of, grouped


def reference() -> str:
    lines = [
        "# Flags",
        "",
        "Generated from the option dataclasses by `make docs`. Each flag is also a Python keyword",
        "and, for training, a key of a config file. A switch may be followed by `true` or `false`.",
    ]
    shown: dict[tuple, str] = {}
    for verb, purpose in VERBS.items():
        command = importlib.import_module(f"uer.commands.{verb.replace('-', '_')}")
        lines += ["", f"## uer {verb}", "", f"{purpose[0].upper()}{purpose[1:]}."]
        repeated: dict[str, list[str]] = {}
        for title, flags, shared in grouped(command.sections()):
            first = shown.setdefault((title, *(flag.name for flag in flags)), verb)
            if first != verb:
                repeated.setdefault(first, []).append(title)
                continue
            lines += ["", f"### {title}"]
            lines += ["", f"Also `{'`, `'.join(shared)}`."] if shared else []
            lines += ["", "| Flag | Default | Meaning |", "|---|---|---|"] if flags else []
            for flag in flags:
                choices = f" ({', '.join(flag.choices)})" if flag.choices else ""
                choices += f"; at most {flag.maximum:,}" if (flag.maximum or 0) > 1 else ""
                name = f"`--{flag.name}{' ...' * flag.is_list}`"
                lines.append(f"| {name} | {default_of(flag)} | {flag.help}{choices} |")
        for first, titles in repeated.items():
            lines += ["", f"As under [uer {first}](#uer-{first}): {'; '.join(titles)}."]
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference())
