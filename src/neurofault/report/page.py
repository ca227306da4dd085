"""report.html."""

import html

from neurofault.core.result import Json
from neurofault.core.shards import Arrays


def render(result: Json, exhibits: Arrays) -> str:
    return f"<pre>{html.escape(str(result))}</pre>"


def framed(result: Json, exhibits: Arrays) -> str:
    return render(result, exhibits)
