"""Draws the comparison with the peers."""

from pathlib import Path

GROUPS = {
    "MQTT to HTTP, events a second": {
        "mqhook": "mqhook: outbound",
        "mqhook through Mosquitto": "mqhook: through Mosquitto",
        "rmqtt": "rmqtt: outbound",
        "Node-RED with Mosquitto": "Node-RED: outbound",
    },
    "HTTP to MQTT, pushes a second": {"mqhook": "mqhook: inbound", "Node-RED with Mosquitto": "Node-RED: inbound"},
}
LEFT, LONGEST, LINE = 200, 420, 28


def draw(medians, path):
    highest = max(medians[work]["per_second"] for bars in GROUPS.values() for work in bars.values())
    shapes, y = [], 0
    for title, bars in GROUPS.items():
        y += LINE + 4
        shapes.append(f'<text x="12" y="{y}" font-weight="bold">{title}</text>')
        for label, work in bars.items():
            y += LINE
            rate = medians[work]["per_second"]
            width, colour = round(rate / highest * LONGEST), "#2563eb" if "mqhook" in label else "#94a3b8"
            shapes.append(f'<text x="{LEFT - 10}" y="{y}" text-anchor="end">{label}</text>')
            shapes.append(f'<rect x="{LEFT}" y="{y - 15}" width="{width}" height="20" fill="{colour}"/>')
            shapes.append(f'<text x="{LEFT + width + 8}" y="{y}">{round(rate, -2):,.0f}</text>')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{y + 20}" font-family="sans-serif" font-size="14">'
    Path(path).write_text("\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"]))
