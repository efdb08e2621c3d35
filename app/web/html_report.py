"""The report: the page's own modules and styles, and a plan's view, in one file."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import re

from .. import Advice, Comparison
from .assets import LOCKED_DOWN, assets
from .view import View

_STYLES = ("base.css", "plan.css", "inspector.css", "charts.css")
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./([\w-]+\.js)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async function|function|const|class) (\w+))", re.MULTILINE)


def report_html(view: View, advice: Advice, comparison: Comparison) -> str:
    script, style = _linked("report.js"), "".join(assets()[name] for name in _STYLES)
    policy = f"{LOCKED_DOWN}; script-src {_hash(script)}; style-src {_hash(style)}; img-src data:"
    data = {"view": view.to_dict(), "advice": advice.to_dict(), "comparison": comparison.to_dict()}
    # Without a "<", no name can end the element or open a comment.
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    title = html.escape(f"{view.plan.model.name} on {view.plan.system.name}")
    icon = base64.b64encode(assets()["icon.svg"].encode()).decode()
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} · hetplan</title>
<link rel="icon" href="data:image/svg+xml;base64,{icon}">
<style>{style}</style>
</head>
<body>
<noscript>This report draws itself with JavaScript. It makes no connection.</noscript>
<script type="application/json" id="report-data">{text}</script>
<script type="module">{script}</script>
</body>
</html>
"""


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _linked(entry: str) -> str:
    """One script of a module and all that it imports, since a file on disk cannot import others.

    The modules keep to `import { a, b } from "./name.js";` and to `export` before a declaration.
    """
    linked: dict[str, str] = {}

    def link(name: str) -> None:
        source = assets()[name]
        for _, imported in _IMPORT.findall(source):
            if imported not in linked:
                link(imported)
        exported = ", ".join(symbol for _, symbol in _EXPORT.findall(source))
        body = _EXPORT.sub(r"\1", _IMPORT.sub(r'const \1 = modules["\2"];', source))
        linked[name] = f'modules["{name}"] = (() => {{\n{body}return {{ {exported} }};\n}})();\n'

    link(entry)
    return "const modules = {};\n" + "".join(linked.values())
