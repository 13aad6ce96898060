"""What goes in and out is declared once, for checking, for rendering and for the schema."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any

from django.utils import timezone
from pydantic import (
    AfterValidator,
    AliasPath,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    computed_field,
    create_model,
)

from quotas.common.paging import Page
from quotas.common.periods import YEARS
from quotas.planner.amounts import to_gpus


def _in_utc(moment: datetime) -> datetime:
    if moment.year not in YEARS:
        raise ValueError(f"the year must be from {YEARS[0]} to {YEARS[-1]}")
    return moment.astimezone(UTC)


Gpus = Annotated[int | float, BeforeValidator(to_gpus), WithJsonSchema({"type": "number"})]
"""Read from an amount."""
TextOrNull = Annotated[str | None, BeforeValidator(lambda text: text or None)]
Moment = Annotated[AwareDatetime, AfterValidator(_in_utc)]


def read_from(attribute: str, description: str | None = None) -> Any:
    """For a field whose public name is not the attribute's."""
    return Field(validation_alias=attribute, description=description)


def described(description: str) -> Any:
    return Field(description=description)


class Shape(BaseModel):
    """A reply. It takes only the attributes that it names, so nothing is published by accident."""

    model_config = ConfigDict(from_attributes=True, defer_build=True)

    @classmethod
    def dump(cls, value: object) -> dict[str, Any]:
        return cls.model_validate(value).model_dump(mode="json", by_alias=True)


class Input(BaseModel):
    """A body or a query string. Unknown keys are refused, since a misspelt `dry_run` must not pass for none."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


class Totals(Shape):
    """Each pod is in one of three states. `kubectl` shows those that are starting or waiting as Pending."""

    running: Gpus = described("Of pods that are bound to a node.")
    running_pods: int
    starting: Gpus = described("Of pods that hold quota and are not bound yet. Their state is `held`.")
    starting_pods: int
    waiting: Gpus = described("Of pods that have neither.")
    waiting_pods: int


class Paged(Shape):
    count: int = described("Of all pages together.")
    page: int = read_from("number")
    page_size: int = read_from("size")
    pages: int

    @computed_field(description="Null on the last page.")  # type: ignore[prop-decorator]
    @property
    def next_page(self) -> int | None:
        return self.page + 1 if self.page < self.pages else None


@cache
def page_of(item: type[Shape]) -> type[Paged]:
    """The shape of a `Page` of these."""
    return create_model(f"{item.__name__}Page", __base__=Paged, results=(list[item], read_from("items")))  # type: ignore[valid-type]


def each(page: Page[Any], change: Callable[[Any], object]) -> Page[Any]:
    return replace(page, items=[change(item) for item in page.items])


LocalTime = Annotated[datetime, AfterValidator(timezone.localtime)]


def local_time_at(*attributes: str, description: str | None = None, name: str | None = None) -> Any:
    return Field(validation_alias=AliasPath(*attributes), serialization_alias=name, description=description)
