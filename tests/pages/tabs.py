"""A browser's tab: it sends one form of its page with every value that form holds, and follows redirects."""

import html
import re

from tests.pages.forms import values_of

BROWSER = {"Accept": "text/html,*/*", "Origin": "http://testserver"}


class Tab:
    def __init__(self, browser, address):
        self.browser = browser
        self.open(address)

    def open(self, address):
        self._land(self.browser.get(address, headers=BROWSER, follow=True))

    def reload(self):
        self.open(self.address)

    def fill(self, button, typed=None):
        """What pressing the button would send: the address and the values."""
        forms = re.findall(r"<form\b.*?</form>", self.reply.text, re.DOTALL)
        pattern = re.compile(rf"<button([^>]*)>(?:<svg[^>]*><use[^>]*></svg> )?{re.escape(button)}<")
        form, pressed = next((form, found[1]) for form in forms if (found := pattern.search(form)))
        action = re.match(r'<form[^>]* action="([^"]*)"', form)
        own = {name: html.unescape(value) for name, value in re.findall(r'name="(\w+)" value="([^"]*)"', pressed)}
        return html.unescape(action[1]) if action else self.address, values_of(form) | own | (typed or {})

    def send(self, address, values):
        for value in values.values():
            if hasattr(value, "seek"):
                value.seek(0)
        self._land(self.browser.post(address, values, headers=BROWSER, follow=True))
        return self

    def press(self, button, typed=None):
        return self.send(*self.fill(button, typed))

    @property
    def text(self):
        """As it is read, with no markup and no hidden values."""
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.reply.text)).split())

    def _land(self, reply):
        self.reply, self.address = (
            reply,
            reply.redirect_chain[-1][0] if reply.redirect_chain else reply.request["PATH_INFO"],
        )
        if not reply.redirect_chain and reply.request.get("QUERY_STRING"):
            self.address += f"?{reply.request['QUERY_STRING']}"
