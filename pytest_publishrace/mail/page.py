"""What a reader sees of an HTML body: its text, and what can be clicked."""

import re
from dataclasses import dataclass

from selectolax.lexbor import LexborHTMLParser, LexborNode

_UNSEEN = {"head", "title", "style", "script", "template", "svg", "xml"}
_PARAGRAPHS = {"p", "h1", "h2", "h3", "h4", "h5", "h6", "blockquote", "pre", "ul", "ol", "hr"}
_LINES = {"div", "table", "tr", "li", "dt", "dd", "center", "address", "caption", "figcaption"}
_LINES |= {"section", "article", "header", "footer", "main", "aside", "nav", "form"}
_HIDDEN = re.compile(r"(?:^|;)(?:display:none|visibility:hidden|(?:max-height|opacity):0(?![.\d]))")
_INVISIBLE = re.compile(
    "[\u00ad\u034f\u200b\u200e\u200f\u2060\ufeff]|(?<![^ -~\\s])[\u200c\u200d]+"
)
# Stand for the ends of blocks, which merge where several meet.
_LINE, _PARAGRAPH = "\v", "\f"


@dataclass(frozen=True)
class Page:
    text: str
    pieces: list[tuple[str, str]]
    """In order, pairs of an address to click and the text outside links that follows it."""
    images: set[str]


def render(html: str) -> Page:
    tree = LexborHTMLParser(html)
    words: list[str] = []
    pieces: list[tuple[str, list[str]]] = [("", [])]
    # Each with whether it is in a link and whether in <pre>. Layouts nest too deep to recurse.
    todo: list[tuple[LexborNode | str, bool, bool]] = [(tree.body or "", False, False)]
    while todo:
        node, in_link, in_pre = todo.pop()
        if isinstance(node, str):
            words.append(node)
            pieces[-1][1].append(" " if in_link else node)
        elif node.is_text_node:
            text = node.text_content or ""
            todo.append((text if in_pre else re.sub(r"\s+", " ", text), in_link, in_pre))
        elif node.is_element_node and not _is_hidden(node):
            href = node.attributes.get("href") if node.tag in ("a", "area") else None
            if href and _can_be_clicked(node):
                pieces.append((href, []))
            gap = _gap(node)
            inside: list[LexborNode | str] = [gap, *node.iter(include_text=True)]
            inside.append("" if node.tag == "br" else gap)
            in_link, in_pre = in_link or bool(href), in_pre or node.tag == "pre"
            todo += [(each, in_link, in_pre) for each in reversed(inside)]
    images = {image.attributes.get("src") or "" for image in tree.css("img")}
    return Page(_tidy(words), [(href, _tidy(after)) for href, after in pieces], images)


def _style(node: LexborNode) -> str:
    return re.sub(r"\s", "", node.attributes.get("style") or "").lower()


def _is_hidden(node: LexborNode) -> bool:
    return node.tag in _UNSEEN or "hidden" in node.attributes or bool(_HIDDEN.search(_style(node)))


def _can_be_clicked(link: LexborNode) -> bool:
    """Trackers hide links with no text, around a pixel or around nothing."""
    sizes = (image.attributes.get("width") for image in link.css("img") if not _is_hidden(image))
    pictured = any(size not in ("0", "1", "1px") for size in sizes)
    return link.tag == "area" or pictured or bool(link.text().strip())


def _gap(node: LexborNode) -> str:
    if node.tag in _PARAGRAPHS:
        return _PARAGRAPH
    if node.tag in _LINES or "display:block" in _style(node):
        return _LINE
    return {"br": "\n", "td": "\t", "th": "\t"}.get(node.tag or "", "")


def _tidy(words: list[str]) -> str:
    def merged(space: re.Match[str]) -> str:
        breaks = max(space[0].count("\n"), _LINE in space[0], 2 * (_PARAGRAPH in space[0]))
        return "\n" * min(breaks, 2) or ("\t" if "\t" in space[0] else " ")

    return re.sub(r"\s+", merged, _INVISIBLE.sub("", "".join(words))).strip()
