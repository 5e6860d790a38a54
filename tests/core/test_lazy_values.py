"""Recording a value never makes it load: no query runs, and no proxy wakes."""

import dataclasses
import ipaddress
import logging
import sqlite3
import threading
from collections.abc import Mapping
from pathlib import PurePosixPath
from types import SimpleNamespace

import pydantic
import pytest

from evalshift_otel import EvalShiftCallbackHandler, capture, record_model_call
from evalshift_otel.model.values import snapshot
from tests.support.calls import asks, user
from tests.support.captures import events, gap, shortened
from tests.support.processes import python


@pytest.fixture
def database():
    queries, connection = [], sqlite3.connect(":memory:")
    connection.set_trace_callback(queries.append)
    yield connection, queries
    connection.close()


class Backed:
    def __init__(self, connection):
        self.connection = connection

    def fetch(self):
        return self.connection.execute("select 1").fetchall()


class Rows(Backed):
    __module__ = "django.db.models.query"

    def __iter__(self):
        return iter(self.fetch())

    def __repr__(self):
        return f"Rows({list(self)})"


class Proxy(Backed):
    __class__ = property(lambda self: type(self.fetch()))


class Table(Backed, Mapping):
    def __getitem__(self, key):
        return self.fetch()

    def __iter__(self):
        return iter("a")

    def __len__(self):
        return 1

    def close(self): ...


class View(Mapping):
    def __init__(self, rows):
        self.rows = rows

    def __getitem__(self, key):
        return key

    def __iter__(self):
        return iter(self.rows)

    def __len__(self):
        return 1


class Described:
    def __init__(self, shown):
        self.shown = shown

    def __str__(self):
        return str(self.shown)


class Holder:
    def __init__(self, shown):
        self.shown = shown

    def __repr__(self):
        return f"{type(self).__name__}({self.shown!r})"


class Cart:
    __slots__ = ("items",)

    def __init__(self, *items):
        self.items = items

    def __iter__(self):
        return iter(self.items)

    @property
    def total(self):
        return sum(self)

    def __repr__(self):
        return f"Cart({', '.join(map(str, self))}; {self.total})"


class Model(pydantic.BaseModel):
    name: str


@dataclasses.dataclass
class Point:
    x: object


LAZY = {
    "rows": Rows,
    "proxy": Proxy,
    "mapping": Table,
    "held": lambda db: Holder([{"rows": Rows(db)}]),
    "namespace": lambda db: SimpleNamespace(rows=Rows(db)),
    "method": lambda db: Rows(db).fetch,
    "set": lambda db: {Rows(db), Rows(db)},
    "field": lambda db: Point(Proxy(db)),
    "model": lambda db: pydantic.create_model("State", rows=(list, ...))(rows=[Proxy(db)]),
    "error": lambda db: ValueError(Rows(db)),
    "error's text": lambda db: ValueError(Described(Rows(db))),
    "view": lambda db: View(Rows(db)),
    "after a history": lambda db: SimpleNamespace(said=[{"parts": [n]} for n in range(500)], at=[[Rows(db)]]),
    "after embeddings": lambda db: Holder([[[0.5] * 1536 for _ in range(7)], [[Rows(db)]]]),
    "past the budget": lambda db: Holder([[[] for _ in range(20_000)], [[Rows(db)]]]),
}


@pytest.mark.parametrize("make", LAZY.values(), ids=LAZY)
def test_a_lazy_value_runs_no_query(make, database, captures):
    connection, queries = database
    identity = capture.tool(name="identity")(lambda value: value)

    @capture.agent(suite="s", tools=[])
    def agent(value):
        record_model_call(model_id="m", input=identity(value), output=value)

    agent(make(connection))
    assert (queries, gap(captures.one())) == ([], "unreadable")


def test_a_model_with_very_many_parts_is_still_read():
    many = pydantic.create_model("Many", rows=(list, ...))(rows=[[n] for n in range(20_000)])
    assert snapshot(many) == many.model_dump()


def test_an_error_that_holds_a_lazy_value_runs_no_query(database, captures):
    connection, queries = database
    with pytest.raises(LookupError), capture.agent_session(suite="s"):
        raise LookupError(Rows(connection))
    assert (queries, events(captures.one(), "error")[0]["category"]) == ([], "LookupError")


def test_an_error_that_wraps_another_keeps_its_text(database, captures):
    cause = OSError("No such order")
    cause.rows = Rows(database[0])
    with pytest.raises(LookupError), capture.agent_session(suite="s"):
        raise LookupError(cause)
    assert "No such order" in events(captures.one(), "error")[0]["message"]


def test_rows_that_sqlalchemy_has_fetched_are_read():
    sqlalchemy = pytest.importorskip("sqlalchemy")
    engine = sqlalchemy.create_engine("sqlite://")
    with engine.connect() as connection:
        rows = connection.execute(sqlalchemy.text("select 1 as id")).mappings().all()
        assert snapshot(rows) == [{"id": 1}]
    engine.dispose()


PLAIN = {
    "nested": lambda db: Holder([Holder(1), Point(2), PurePosixPath("/a"), Model(name="Ada")]),
    "embeddings": lambda db: Holder([[0.5] * 1536 for _ in range(7)]),
    "handles": lambda db: Holder((db, threading.Lock(), logging.getLogger("app"))),
    "without a repr": lambda db: Backed(Rows(db)),
    "collection": lambda db: Cart(1, 2),
    "response": lambda db: pytest.importorskip("requests").Response(),
    "network": lambda db: ipaddress.ip_network("10.0.0.0/8"),
    "url": lambda db: pytest.importorskip("yarl").URL("http://localhost/a"),
    "namespace": lambda db: SimpleNamespace(name="Ada"),
    "function": lambda db: Backed.fetch,
    "class": lambda db: Rows,
}


@pytest.mark.parametrize("make", PLAIN.values(), ids=PLAIN)
def test_a_plain_object_keeps_its_repr(make, database, captures):
    value = make(database[0])
    with capture.agent_session(suite="s", redact=False):
        capture.tool(name="t")(lambda: value)()
    assert events(captures.one())[1]["result"] == repr(value)


def test_runs_whose_inputs_differ_only_in_a_lazy_value_are_no_duplicates(database, captures):
    @capture.agent(suite="s", tools=[])
    def agent(rows):
        record_model_call(model_id="m", input="Sum up", output="Done.")

    for _ in range(2):
        agent(Rows(database[0]))
    assert len({written["input_hash"] for written in captures.all()}) == 2


@pytest.mark.parametrize("shown", [False, True])
def test_a_lazy_result_ends_the_case_unless_a_prompt_shows_what_was_sent(shown, database, captures):
    @capture.tool
    def find():
        return {"rows": Rows(database[0])}

    question = [user("Who?")]
    sent = [asks(("c1", "find", {})), {"role": "tool", "tool_call_id": "c1", "content": "Ada"}]
    with capture.agent_session(suite="s", tools=[find]):
        record_model_call(model_id="m", input=question, output="")
        find()
        record_model_call(model_id="m", input=question + sent if shown else None, output="Ada.")
    results = [event["result"] for event in events(captures.one(), "tool_result")]
    assert (results, shortened(captures.one())) == ((["Ada"], None) if shown else ([], "result_unknown"))


def test_a_lazy_result_before_the_only_recorded_call_leaves_no_case(database, captures):
    find = capture.tool(name="find")(lambda: Rows(database[0]))
    with capture.agent_session(suite="s", tools=[find]):
        find()
        record_model_call(model_id="m", input="Who?", output="Ada.")
    assert gap(captures.one()) == "result_unknown"


def test_what_a_chain_returns_is_not_woken(database, captures):
    runnables = pytest.importorskip("langchain_core.runnables")
    connection, queries = database
    row = type("Row", (Backed,), {"role": property(Backed.fetch)})(connection)
    chain = runnables.RunnableLambda(lambda question: [row])
    chain.invoke("Who?", {"callbacks": [EvalShiftCallbackHandler(suite="s")]})
    assert queries == []


RECORD = """
from evalshift_otel import capture
def record(*values):
    for value in values:
        capture.agent(suite="s")(capture.tool(name="t")(lambda value: value))(value)
"""

DJANGO = """
import django
from django.conf import settings
apps = ["django.contrib.auth", "django.contrib.contenttypes"]
database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
settings.configure(DEBUG=True, INSTALLED_APPS=apps, DATABASES={"default": database})
django.setup()
from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.db import connection, reset_queries
from django.utils.functional import SimpleLazyObject
call_command("migrate", verbosity=0)
ada, permission = User.objects.create(username="ada"), Permission.objects.first()
deferred = User.objects.only("id").get()
reset_queries()
record(User.objects.all(), User.objects, ada.groups, permission, deferred, SimpleLazyObject(User.objects.get))
print(len(connection.queries))
"""

SQLALCHEMY = """
import sqlalchemy
from sqlalchemy import orm
class Base(orm.DeclarativeBase): ...
class User(Base):
    __tablename__ = "users"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    def __repr__(self):
        return f"User({self.id})"
class Order(orm.MappedAsDataclass, Base):
    __tablename__ = "orders"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
engine, queries = sqlalchemy.create_engine("sqlite://"), []
Base.metadata.create_all(engine)
session = orm.Session(engine)
session.add_all(expired := [User(id=1), Order(id=1)])
session.commit()
sqlalchemy.event.listen(engine, "before_cursor_execute", lambda *query: queries.append(query))
record(*expired, session.query(User), session)
print(len(queries))
"""


@pytest.mark.parametrize(("orm", "program"), [("django", DJANGO), ("sqlalchemy", SQLALCHEMY)], ids=range(2))
def test_the_objects_of_an_orm_run_no_query(orm, program, captures):
    pytest.importorskip(orm)
    assert python(RECORD + program).stdout.strip() == "0"
    assert len(captures.all()) >= 4
