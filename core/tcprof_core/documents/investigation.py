"""The manifest of a folder that `investigate` wrote."""

from typing import ClassVar

from tcprof_core.saved import Document


class Investigation(Document, kw_only=True):
    """What `investigate` was asked, and what it could not do."""

    FORMAT: ClassVar[str] = "tcprof-investigation"

    kernels: list[str]
    shape: str
    #: The words of the command line that chose the shape or the object.
    options: list[str] = []
    date: str
    tcprof_version: str
    #: The results that it saved beside this file.
    files: list[str] = []
    #: A sentence for each step that could not run.
    left_out: list[str] = []
    #: False if it was interrupted.
    complete: bool = False
