"""The text of `mixmatch-jax COMMAND --help`.

absl's own help groups the flags by Python module, and does not say which are required.
"""

import re
import textwrap

from absl import flags

_WIDTH = 100
_INDENT = " " * 6
# absl puts an enum's choices before its help, and a note after that of a flag that can be repeated.
_ADDED_BY_ABSL = re.compile(r"^<\S+>: |;\s+repeat this option.*$")


def command_help(name: str, summary: str, values: flags.FlagValues, required: list[str]) -> str:
    usage = ["Usage: mixmatch-jax", name, *(_syntax(values[flag]) for flag in required)]
    lines = [" ".join([*usage, "[--flag=value ...]"]), "", summary, ""]
    for each in values:
        flag = values[each]
        lines.append(f"  {_syntax(flag)}{'  (required)' if each in required else _default(flag)}")
        text = _ADDED_BY_ABSL.sub("", flag.help)
        for other in values:  # a field's description names other fields as Python does
            text = text.replace(f"`{other}`", f"--{other}")
        for paragraph in text.splitlines():
            wrapped = textwrap.wrap(paragraph, _WIDTH - len(_INDENT), break_on_hyphens=False)
            lines += [_INDENT + line for line in wrapped]
    return "\n".join(lines)


def _syntax(flag: flags.Flag) -> str:
    if flag.boolean:
        return f"--[no]{flag.name}" if flag.default else f"--{flag.name}"
    if isinstance(flag.parser, flags.EnumParser):
        return f"--{flag.name}={'|'.join(flag.parser.enum_values)}"
    placeholders = {"int": "N", "float": "X", "comma separated list of strings": "A,B,..."}
    return f"--{flag.name}={placeholders.get(flag.flag_type(), '...')}"


def _default(flag: flags.Flag) -> str:
    """Nothing for a flag that is off or unset by default, whose help says what that means."""
    if flag.boolean:
        return "  (default: on)" if flag.default else ""
    default = (flag.default_as_str or "").strip("'")
    return f"  (default: {default})" if default else ""
