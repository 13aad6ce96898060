"""Fills in a page's form as a browser would: with every value that the page holds."""

from html.parser import HTMLParser


class _Values(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.values, self._open, self._inert = {}, None, False
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self._inert |= tag == "template"
        is_off = "disabled" in attrs or (attrs.get("type") == "checkbox" and "checked" not in attrs)
        is_sent = "name" in attrs and not is_off and not self._inert
        attrs = ({"value": "on"} if "checked" in attrs else {}) | attrs
        if tag == "option" and self._open and (self._open[-1] is None or "selected" in attrs):
            self._open[-1] = attrs.get("value", ...)
        elif tag in ("input", "select", "textarea") and is_sent:
            values = self.values.setdefault(attrs["name"], [])
            values.append({"input": attrs.get("value", ""), "select": None, "textarea": ...}[tag])
            self._open = None if tag == "input" else values

    def handle_data(self, data):
        if self._open and self._open[-1] is ...:
            self._open[-1] = data.strip()

    def handle_endtag(self, tag):
        self._inert &= tag != "template"
        self._open = None if tag in ("select", "textarea") else self._open


def values_of(html):
    return _Values(html).values


class Form:
    def __init__(self, browser, address):
        self.browser, self.address = browser, address
        self.reply = browser.get(address)

    def send(self, changes=None):
        values = values_of(self.reply.text.partition("<main")[2])
        self.reply = self.browser.post(self.address, values | (changes or {}))
        return self.reply

    def save(self, changes=None):
        """Press the preview's button."""
        return self.send({"save": self.reply.context["digest"]} | (changes or {}))

    @property
    def errors(self):
        return {field: " ".join(texts) for field, texts in self.reply.context["form"].errors.items()}
