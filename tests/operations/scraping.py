from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    def __init__(self, text):
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum of the series that have these labels, or None if there is none."""
        values = [s.value for s in self.samples if s.name == f"gpuquota_{name}" and labels.items() <= s.labels.items()]
        return sum(values) if values else None
