from django.db import connection
from django.test.utils import CaptureQueriesContext

from quotas.accounts import tokens
from quotas.bench.crowd import Size, fill
from quotas.bench.pages import PAGES
from quotas.grants.models import QuotaRequest
from tests.cast import People


def counts(size):
    people = People()
    fill(size)
    for number in range(size.teams // 10):
        tokens.create(people.viewer("admin"), f"token {number}", team=f"team-{number}")
    browser, found = people.browser("admin"), {}
    for address in (*PAGES, f"/requests/{QuotaRequest.objects.earliest('id').id}/"):
        with CaptureQueriesContext(connection) as queries:
            assert browser.get(address).status_code == 200, address
        found[address.rstrip("0123456789/")] = len(queries)
    return found


def test_no_page_makes_more_queries_for_more_rows(rolled_back):
    with rolled_back():
        few = counts(Size(teams=10, nodes=4, workloads=40))
    many = counts(Size(teams=40, nodes=60, workloads=400))
    assert {address: count for address, count in many.items() if count > few[address]} == {}
