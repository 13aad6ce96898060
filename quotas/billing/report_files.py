"""Reports as CSV and XLSX downloads, for the API and the pages."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from django.conf import settings
from django.core.exceptions import ValidationError
from django.http import FileResponse, StreamingHttpResponse
from django.utils import timezone
from django.utils.http import content_disposition_header

from quotas.billing import queries as reports
from quotas.billing.queries import Question
from quotas.billing.rules import Total
from quotas.common import tables
from quotas.planner.amounts import to_gpus

FORMATS = ("csv", "xlsx")
MAX_XLSX_PODS = 100_000  # a workbook is whole before its first byte goes out, and proxies do not wait for long

_FIGURES = ("gpu_hours", "cost", "currency", "unpriced_gpu_hours", "estimated_ends")
_POD = ("pod", "namespace", "team", "cost_center", "model", "gpus", "node", "uid")
_PLACE = ("from", "to", "cluster")


def usage_file(question: Question) -> StreamingHttpResponse:
    report, place = reports.report(question), _place(*question.period)
    rows = [(row.key, *_figures(total), *place) for row in report.rows for total in row.total.by_currency]
    return _download(question, f"usage-by-{question.group_by}", (question.group_by, *_FIGURES, *_PLACE), rows)


def pods_file(question: Question) -> StreamingHttpResponse:
    if question.format == "xlsx" and (count := reports.count_pods(question)) > MAX_XLSX_PODS:
        cause = f"xlsx takes {MAX_XLSX_PODS:,} pods, and there are {count:,}. Choose csv, or a shorter period."
        raise ValidationError({"format": cause})
    return _download(question, "pods", (*_POD, *_FIGURES, *_PLACE), _pod_rows(question))


def _pod_rows(question: Question) -> Iterator[Sequence[object]]:
    for cost_center, row in reports.all_pods(question):
        use = row.use
        pod = (row.name, use.namespace, use.team, cost_center, use.model, to_gpus(use.amount), row.node, row.uid)
        for total in row.total.by_currency:
            yield (*pod, *_figures(total), *_place(use.since, use.until))


def _figures(total: Total) -> Sequence[object]:
    return total.gpu_hours, float(total.cost), total.currency, total.unpriced_gpu_hours, total.estimates


def _place(since: datetime, until: datetime) -> Sequence[str]:
    zone = timezone.get_default_timezone()
    return since.astimezone(zone).isoformat(), until.astimezone(zone).isoformat(), settings.CLUSTER_NAME


def _download(question: Question, title: str, header: Sequence[str], rows: tables.Rows) -> StreamingHttpResponse:
    since, until = (timezone.localdate(moment) for moment in question.asked)
    name = f"gpu-{title}-{since}-to-{until}.{question.format}"
    if question.format == "xlsx":
        file = tables.xlsx_file(title, header, rows)
        return FileResponse(file, as_attachment=True, filename=name, content_type=tables.XLSX)
    headers = {"Content-Disposition": str(content_disposition_header(True, name))}
    return StreamingHttpResponse(tables.csv_chunks(header, rows), f"{tables.CSV}; charset=utf-8", headers=headers)
