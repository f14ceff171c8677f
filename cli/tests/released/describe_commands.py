"""Prints tcprof's commands and their parameters, in the form of commands.txt.

It takes the Click command as `python -m tcprof` starts it, so it names no module of tcprof.
"""

import runpy

from typer.core import TyperGroup


def describe(command, name="tcprof", parent=None):
    context = command.context_class(command, parent, **command.context_settings)
    position = 0
    for each in command.get_params(context):
        words = ["required" if each.required else "optional"]
        if each.param_type_name == "argument":
            position += 1
            flags = [f"#{position}"]
        else:
            flags = sorted([*each.opts, *each.secondary_opts], key=len, reverse=True)
            words += ["switch" if each.is_flag else "value", *flags[1:]]
        words += ["many"] * (each.multiple or each.nargs == -1)
        words += [f"={getattr(choice, 'value', choice)}" for choice in getattr(each.type, "choices", ())]
        for flag in flags:
            print(f"{name} {flag}:", *(flags[0] if word == flag else word for word in words))
    for sub in getattr(command, "commands", ()):
        describe(command.get_command(context, sub), f"{name} {sub}", context)


if __name__ == "__main__":
    TyperGroup.main = lambda self, *arguments, **options: describe(self)
    runpy.run_module("tcprof", run_name="__main__")
