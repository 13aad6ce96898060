"""Every write, one transaction each. Pages, the API, commands, tasks and the watcher all come through here."""
