"""Options that dump-jit and diff-jit share."""

from typing import Annotated

import typer

from tcprof_jit.x86 import text

Full = Annotated[bool, typer.Option("--full", help="List whole functions, not just one call's path.")]
Opcodes = Annotated[bool, typer.Option("--opcodes", help="Show each instruction's bytes.")]
Syntax = Annotated[text.Syntax, typer.Option("--syntax", case_sensitive=False, help="Assembly syntax.")]
