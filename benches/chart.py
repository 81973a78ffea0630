"""A small SVG of paired bars."""

COLOURS = ("#0b6e8a", "#9aa5ad")


def bars(names: list[str], figures: dict[str, list[float]]) -> str:
    """Each figure has a scale of its own, from zero."""
    parts, y = [], 8
    for title, values in figures.items():
        parts.append(f'<text x="12" y="{y + 16}" font-weight="bold">{title}</text>')
        y += 24
        for name, value, colour in zip(names, values, COLOURS, strict=False):
            width = 440 * value / max(values)
            label = f"{value:,.0f}" if value >= 10 else f"{value:.2g}"
            parts.append(f'<text x="12" y="{y + 13}">{name}</text>')
            parts.append(f'<rect x="96" y="{y}" width="{width:.0f}" height="16" fill="{colour}"/>')
            parts.append(f'<text x="{102 + width:.0f}" y="{y + 13}">{label}</text>')
            y += 20
        y += 8
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="620" height="{y}" font-family="sans-serif" font-size="13">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
