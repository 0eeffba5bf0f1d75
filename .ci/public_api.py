#!/usr/bin/env python3
"""Compares each crate's public API, as `cargo doc` has just shown it, with its public-api.txt.

Usage: public_api.py [--write] CRATE...
"""

import difflib
import html
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SIGNATURE = re.compile(r'<(?:pre class="rust item-decl"|h[34] class="code-header")>(.*?)</(?:pre|h[34])>', re.DOTALL)
# These follow from the rest, belong to another crate, or change with the compiler.
IMPLIED = re.compile(r"^impl.* !?(Freeze|StructuralPartialEq|Unpin|UnsafeUnpin) for ")
# The standard library's types that share a name with one of ours.
TWIN = re.compile(r'<a [^>]*title="\w+ (?:std|core)::(io|fmt)::[\w:]+">(Result|Error)<')
FIELD = re.compile(r'<span id="variant\.(\w+)\.field\.\w+"[^>]*>.*?<code>(.*?)</code>', re.DOTALL)
REEXPORT = re.compile(r'id="reexport\.\w+"><code>(.*?)</code>', re.DOTALL)


def plain(markup: str) -> str:
    markup = TWIN.sub(lambda link: f"{link[1]}::{link[2]}<", markup)
    markup = re.sub(r"<summary.*?</summary>", "", markup, flags=re.DOTALL).replace("<div", " <div")
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def describe(page: Path) -> list[str]:
    """The item's declaration, and then its members and the traits that it implements."""
    text = page.read_text().split('id="blanket-implementations"')[0]
    own, *traits = re.split(r'id="(?:(?:trait|synthetic)-implementations|foreign-impls|implementors)"', text)
    first, *members = map(plain, SIGNATURE.findall(own))
    if page.name.startswith(("trait.", "enum.")):
        first = first.split(" {")[0]
    implemented = [line for part in traits for line in map(plain, SIGNATURE.findall(part)) if line.startswith("impl")]
    provided = re.findall(r'id="method\.(\w+)"', own) if page.name.startswith("trait.") else []
    members += [f"{variant}.{plain(field)}" for variant, field in FIELD.findall(own)]
    members += [f"has a default: {name}" for name in provided]
    members += [line for line in implemented if not IMPLIED.match(line)]
    return [first, *(f"    {line}" for line in sorted(set(members)))]


def listing(crate: str) -> str:
    pages = ROOT / "target/doc" / crate.replace("-", "_")
    lines = sorted(map(plain, REEXPORT.findall((pages / "index.html").read_text())))
    for link in sorted(re.findall(r'<li><a href="([\w/]+\.\w+\.html)"', (pages / "all.html").read_text())):
        module = "".join(f"{part}::" for part in link.split("/")[:-1])
        lines += [f"# {module}{link.split('.')[1]}", *describe(pages / link)]
    return "".join(f"{line}\n" for line in lines)


def main() -> None:
    crates = [word for word in sys.argv[1:] if word != "--write"]
    if not crates:
        sys.exit(__doc__)
    for crate in crates:
        path, now = ROOT / "crates" / crate / "public-api.txt", listing(crate)
        if "--write" in sys.argv:
            path.write_text(now)
        elif now != path.read_text():
            sys.stdout.writelines(difflib.unified_diff(path.read_text().splitlines(True), now.splitlines(True)))
            sys.exit(f"The API of {crate} has changed. If you mean that, and it breaks no program, use --write.")


if __name__ == "__main__":
    main()
