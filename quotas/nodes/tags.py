"""The cards of a node, as SVG."""

from django import template
from django.utils.html import format_html_join
from django.utils.safestring import SafeString

from portal.pages.graphics import hue, percent, rects, svg
from quotas.nodes.queries import NodeView
from quotas.planner.amounts import GPU

register = template.Library()

MAX_CARDS_DRAWN = 32


@register.filter
def gpu_cards(node: NodeView) -> SafeString:
    parts, position = [], 0
    for share in node.shares:
        parts.append((hue(share.team), position, position + share.amount))
        position += share.amount
    parts.append(("hue-closed", position, position + node.unavailable))
    scale = max(position, node.total)
    edges = [percent(edge, scale) for edge in range(GPU, scale, GPU)] if scale <= MAX_CARDS_DRAWN * GPU else []
    lines = format_html_join("", '<line x1="{0}%" x2="{0}%" y2="100%"/>', ([edge] for edge in edges))
    return svg("cards", rects(parts, scale) + lines)
