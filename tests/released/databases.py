"""Databases that are filled from a text dump, and read with plain SQL."""

import re
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from uuid import uuid4

import psycopg

from quotas.sandbox import programs


class Database:
    def rows(self, sql):
        with self.transaction() as connection:
            return connection.execute(sql).fetchall()

    def contents(self, columns):
        """The rows of each table, with only the given columns."""
        return {
            table: sorted(self.rows(f'SELECT {self.selection(names)} FROM "{table}"'), key=repr)
            for table, names in columns.items()
        }

    def columns(self):
        """{table: {column: (type, whether it may be null, default)}}"""
        tables = {}
        for table, column, *traits in self.rows(self.COLUMNS):
            tables.setdefault(table, {})[column] = tuple(traits)
        return tables

    def foreign_keys(self):
        """(table, column, the table that it points to), for those that stop a delete there."""
        return set(self.rows(self.FOREIGN_KEYS))

    def unique_keys(self):
        """(table, columns, its condition if any)"""
        rows = self.rows(self.UNIQUE_KEYS)
        return {(table, tuple(re.findall(r"\w+", columns or "")), condition) for table, columns, condition in rows}

    def selection(self, names):
        return ", ".join(f'"{name}"' for name in names)


class SQLite(Database):
    PLACEHOLDER = "?"
    COLUMNS = """
        SELECT t.name, c.name, lower(c.type), NOT c."notnull", c.dflt_value
        FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table' AND t.name != 'sqlite_sequence'"""
    FOREIGN_KEYS = """
        SELECT t.name, k."from", k."table" FROM sqlite_master t, pragma_foreign_key_list(t.name) k
        WHERE t.type = 'table' AND k.on_delete NOT IN ('CASCADE', 'SET NULL')"""
    UNIQUE_KEYS = """
        SELECT t.name, (SELECT group_concat(name) FROM pragma_index_info(i.name)), i.partial
        FROM sqlite_master t, pragma_index_list(t.name) i WHERE t.type = 'table' AND i."unique\""""

    def __init__(self, directory):
        self.path = directory / "portal.sqlite3"
        self.url = f"sqlite:///{self.path}"

    @contextmanager
    def transaction(self):
        with closing(sqlite3.connect(self.path)) as connection, connection:
            connection.execute("PRAGMA foreign_keys = ON")
            yield connection

    def load(self, dump):
        with closing(sqlite3.connect(self.path)) as connection:
            connection.executescript(dump)

    def dump(self):
        with self.transaction() as connection:
            return "\n".join(connection.iterdump()) + "\n"


class PostgreSQL(Database):
    PLACEHOLDER = "%s"
    COLUMNS = """
        SELECT table_name, column_name, concat_ws(' ', data_type, character_maximum_length, numeric_precision,
            numeric_scale), is_nullable = 'YES', coalesce(column_default, identity_generation)
        FROM information_schema.columns WHERE table_schema = 'public' ORDER BY ordinal_position"""
    FOREIGN_KEYS = """
        SELECT conrelid::regclass::text, attname::text, confrelid::regclass::text
        FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY(conkey)
        WHERE contype = 'f' AND confdeltype NOT IN ('c', 'n')"""
    UNIQUE_KEYS = """
        SELECT tablename::text, substring(indexdef FROM 'btree \\((.*?)\\)'), substring(indexdef FROM 'WHERE .*')
        FROM pg_indexes WHERE schemaname = 'public' AND indexdef ~ 'UNIQUE INDEX'"""

    def __init__(self, server_url):
        name = f"released_{uuid4().hex}"
        with psycopg.connect(server_url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        self.url = f"{server_url.rpartition('/')[0]}/{name}"

    def transaction(self):
        return psycopg.connect(self.url)

    def load(self, dump):
        with self.transaction() as connection:
            connection.execute(dump)

    def dump(self):
        """Without comments, blank lines and the commands that only psql knows."""
        command = [programs.install("postgresql=17") / "pg_dump", "--inserts", "--no-owner", self.url]
        text = subprocess.check_output(command, text=True)
        return re.sub(r"(?m)^\\(un)?restrict .*\n|\n*^--\n-- .*\n--\n\n*", "\n", text).strip() + "\n"

    def selection(self, names):
        """As text, which PostgreSQL reads back into a column of any type."""
        return ", ".join(f'"{name}"::text' for name in names)
