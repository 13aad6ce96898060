"""One page of a list. Details are worked out for that page alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from django import forms
from django.core.exceptions import ValidationError
from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import QueryDict

DEFAULT_SIZE = 50
MAX_SIZE = 500

Item = TypeVar("Item")


class PageForm(forms.Form):
    page = forms.IntegerField(required=False, min_value=1, help_text="From 1. Past the end gives the last page.")
    page_size = forms.IntegerField(
        required=False, min_value=1, max_value=MAX_SIZE, help_text=f"{DEFAULT_SIZE} if unset."
    )


@dataclass(frozen=True)
class Page(Generic[Item]):
    items: list[Item]
    number: int
    size: int
    count: int

    @property
    def pages(self) -> int:
        return max(1, -(-self.count // self.size))

    @property
    def first(self) -> int:
        return (self.number - 1) * self.size + 1

    @property
    def last(self) -> int:
        return min(self.number * self.size, self.count)


def paginate(
    query: QueryDict, rows: Sequence[Any] | QuerySet[Any, Any], detail: Callable[[list[Any]], list[Item]] = list
) -> Page[Item]:
    form = PageForm(query)
    if not form.is_valid():
        raise ValidationError(form.errors.as_data())
    paginator = Paginator(rows, form.cleaned_data["page_size"] or DEFAULT_SIZE)
    page = paginator.get_page(form.cleaned_data["page"])
    return Page(detail(list(page)), page.number, paginator.per_page, paginator.count)
