"""The SQLAlchemy tables in `molclustdb.views`."""

import psycopg
import pytest
from sqlalchemy import Column, Double, MetaData, Table, Text, create_engine, func, inspect, select

import molclustdb
from molclustdb import views
from molclustdb.views import clusters, members


@pytest.fixture
def engine(url):
    engine = create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(url))
    yield engine
    engine.dispose()


def test_every_public_view_has_a_table_with_the_same_columns(engine):
    def format_type(sql_type):
        return sql_type.compile(engine.dialect).partition(" COLLATE")[0]

    inspector = inspect(engine)
    expected = {
        name: [(column["name"], format_type(column["type"])) for column in inspector.get_columns(name, "molclust")]
        for name in inspector.get_view_names("molclust")
    }
    actual = {
        table.name: [(column.name, format_type(column.type)) for column in table.columns]
        for table in views.metadata.tables.values()
    }
    assert "members" in expected
    assert actual == expected
    assert all(getattr(views, name).fullname == f"molclust.{name}" for name in expected)


def test_views_join_to_a_user_table(engine, url):
    with molclustdb.connect(url) as db:
        db.register({"a": "CCCCCCCO", "b": "CCCCCCCCO", "c": "c1ccc2ccccc2c1", "d": "NS(=O)(=O)c1ccsc1"}, library="lab")
        db.cluster("lab", method="butina", similarity=0.6)
    assay = Table("assay", MetaData(), Column("compound_id", Text), Column("pic50", Double))
    query = (
        select(clusters.c.size, func.avg(assay.c.pic50))
        .join_from(members, assay, members.c.compound == assay.c.compound_id)
        .join(
            clusters, (clusters.c.clustering == members.c.clustering) & (clusters.c.cluster_id == members.c.cluster_id)
        )
        .where(members.c.clustering == "lab", members.c.properties["retired"].astext.is_(None))
        .group_by(clusters.c.cluster_id, clusters.c.size)
        .order_by(clusters.c.size.desc())
    )
    with engine.begin() as connection:
        assay.create(connection)
        connection.execute(assay.insert().values([("a", 6.0), ("b", 8.0), ("c", 5.0), ("unregistered", 9.0)]))
        assert connection.execute(query).all() == [(2, 7.0), (1, 5.0)]
