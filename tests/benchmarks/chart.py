"""Draws the file operations as an SVG bar chart."""

OURS, THEIRS, INK = "#2a78d6", "#a8a7a0", "#33332f"
LEFT, WIDTH, STEP = 130, 440, 40


def draw(rows, sides):
    scale = WIDTH / max(max(row.ours, row.theirs) for row in rows)
    height = 60 + STEP * len(rows)
    shapes = [f'<rect width="640" height="{height}" fill="#fff"/>']
    shapes.append('<text x="10" y="22" font-weight="bold">Median time for a call, in ms</text>')
    for index, (name, colour) in enumerate(zip(sides, (OURS, THEIRS), strict=True)):
        x = 400 + index * 110
        shapes.append(f'<rect x="{x}" y="12" width="12" height="12" fill="{colour}"/>')
        shapes.append(f'<text x="{x + 18}" y="22">{name}</text>')
    for index, row in enumerate(rows):
        top = 46 + STEP * index
        shapes.append(f'<text x="{LEFT - 10}" y="{top + 19}" text-anchor="end">{row.work}</text>')
        for y, value, colour in ((top, row.ours, OURS), (top + 15, row.theirs, THEIRS)):
            length = round(value * scale)
            shapes.append(
                f'<rect x="{LEFT}" y="{y}" width="{length}" height="13" fill="{colour}"/>'
            )
            shapes.append(f'<text x="{LEFT + length + 6}" y="{y + 11}">{value:.1f}</text>')
    style = f'font-family="sans-serif" font-size="13" fill="{INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 {height}" {style}>'
    return "\n".join([opening, *shapes, "</svg>\n"])
