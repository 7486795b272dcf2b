"""Upload a sales CSV, analyse it over three calls, and get a chart back.

    python examples/analyse_sales.py [SALES.csv [CHART.svg]]

The CSV needs the columns region, units and price. Without one, a small sample is used. The sandbox
is the one that SANDPLUG_SANDBOX names, such as `local` or `vertex?kind=code`.
"""

import sys
from pathlib import Path

from sandplug import create_sandbox

SAMPLE = b"""month,region,units,price
2026-01,North,120,9.50
2026-01,South,80,12.00
2026-01,East,45,20.00
2026-02,North,150,9.50
2026-02,South,60,12.00
2026-02,West,30,31.25
2026-03,East,70,20.00
2026-03,West,20,31.25
"""

LOAD = """
import csv

with open("sales.csv", newline="", encoding="utf-8-sig") as file:
    rows = list(csv.DictReader(file))
print(len(rows), "rows")
"""

# Each step uses the variables of the one before.
TOTAL = """
from collections import Counter
from decimal import Decimal

revenue = Counter()
for row in rows:
    revenue[row["region"]] += Decimal(row["units"]) * Decimal(row["price"])
for region, amount in revenue.most_common():
    print(f"{region}: {amount:,.2f}")
"""

DRAW = """
from xml.etree.ElementTree import Element, ElementTree, SubElement

top = max([1, *revenue.values()])
size = {"width": "560", "height": str(30 * len(revenue) + 10)}
chart = Element("svg", size, xmlns="http://www.w3.org/2000/svg")
for place, (region, amount) in enumerate(revenue.most_common()):
    y, width = 30 * place + 10, max(round(360 * amount / top), 0)
    SubElement(chart, "text", x="10", y=str(y + 15)).text = region
    SubElement(chart, "rect", x="100", y=str(y), width=str(width), height="20", fill="steelblue")
    SubElement(chart, "text", x=str(width + 106), y=str(y + 15)).text = f"{amount:,.0f}"
ElementTree(chart).write("chart.svg", encoding="utf-8")
"""


def main(source: str | None = None, target: str = "chart.svg") -> None:
    sales = Path(source).read_bytes() if source else SAMPLE
    with create_sandbox() as sb:
        for code, files in ((LOAD, {"sales.csv": sales}), (TOTAL, None), (DRAW, None)):
            result = sb.run_code(code, files=files)
            if result.error:
                sys.exit(result.error)
            print(result.stdout, end="")
    Path(target).write_bytes(result.files["chart.svg"])
    print("Wrote", target)


if __name__ == "__main__":
    main(*sys.argv[1:])
