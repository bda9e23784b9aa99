from tests.support.search_fixtures import common_url, db, name, nci, write_fps  # noqa: F401
