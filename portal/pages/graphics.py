"""Bars and GPU cards, as SVG: its sizes are attributes, which the content security policy allows and styles not."""

import zlib

from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from quotas.ledger.usage import QuotaUse
from quotas.nodes.queries import NodeView
from quotas.planner.amounts import GPU

HUES = 12
MAX_CARDS_DRAWN = 32

_RECT = '<rect class="{}" x="{}%" width="{}%" height="100%"/>'


def hue(team: str | None) -> str:
    """The same team always gets the same one."""
    return "hue-other" if team is None else f"hue-{zlib.crc32(team.encode()) % HUES}" if team else "hue-none"


def quota_bar(quota: QuotaUse) -> SafeString:
    within = quota.used if quota.limit is None else min(quota.used, quota.limit)
    own = min(within, quota.guaranteed)
    parts = [("promised", 0, quota.guaranteed), ("guaranteed", 0, own), ("borrowed", own, within)]
    scale = max(quota.limit or 0, quota.used, quota.guaranteed)
    return _svg("bar", _rects([*parts, ("over", within, quota.used)], scale))


def share_bar(part: int, whole: int) -> SafeString:
    return _svg("bar", _rects([("guaranteed", 0, part)], max(part, whole)))


def gpu_cards(node: NodeView) -> SafeString:
    parts, position = [], 0
    for share in node.shares:
        parts.append((hue(share.team), position, position + share.amount))
        position += share.amount
    scale = max(position, node.total)
    edges = [_percent(edge, scale) for edge in range(GPU, scale, GPU)] if scale <= MAX_CARDS_DRAWN * GPU else []
    lines = format_html_join("", '<line x1="{0}%" x2="{0}%" y2="100%"/>', ([edge] for edge in edges))
    return _svg("cards", _rects(parts, scale) + lines)


def _rects(parts: list[tuple[str, int, int]], scale: int) -> SafeString:
    drawn = ((kind, _percent(start, scale), _percent(end - start, scale)) for kind, start, end in parts if end > start)
    return format_html_join("", _RECT, drawn)


def _percent(amount: int, scale: int) -> str:
    return f"{100 * amount / scale:.2f}"


def _svg(kind: str, content: str) -> SafeString:
    """The figures always stand beside it as text."""
    return format_html('<svg class="{}" aria-hidden="true">{}</svg>', kind, content)
