"""Prints each sample in a file of OpenMetrics text, or fails if the text is not valid."""

import sys
from pathlib import Path

from prometheus_client.openmetrics.parser import text_string_to_metric_families

for family in text_string_to_metric_families(Path(sys.argv[1]).read_text()):
    for sample in family.samples:
        print(sample.name, *(f"{key}={value}" for key, value in sample.labels.items()), sample.value)
