"""The commands that list rules, targets and plugins, and that make and install a plugin."""

import rkpatch
from rkpatch import Command
from rkpatch_manage.commands import plugin_commands, rules, targets


@rkpatch.hookimpl(trylast=True)
def rkpatch_commands() -> list[Command]:
    return [Command("rules", rules), Command("targets", targets), Command("plugins", plugin_commands)]
