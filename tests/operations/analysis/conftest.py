import json
import os
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from rdkit import Chem, RDConfig, rdBase
from typer.testing import CliRunner

import molclustdb
from molclustdb.cli.app import app
from tests.conftest import create_temporary_database


def make_potency(index):
    if index % 9 == 0:
        return "n.d." if index % 2 else ">10"
    return None if index % 7 == 0 else index * 37 % 101 / 10


@pytest.fixture(scope="session")
def nci_frame():
    """NCI compounds with two synthetic properties: `potency` mixes numbers, text and blanks, and `outcome` is text."""
    lines = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text().splitlines()[:700]
    with rdBase.BlockLogs():
        rows = [(f"N{name}", smiles) for smiles, name in map(str.split, lines) if Chem.MolFromSmiles(smiles)]
    frame = pd.DataFrame(rows, columns=["id", "smiles"])
    potency = [make_potency(index) for index in range(len(rows))]
    return frame.assign(potency=potency, outcome=["active" if "N" in smiles else "inactive" for _, smiles in rows])


@pytest.fixture
def db(url):
    with molclustdb.connect(url) as connection:
        yield connection


@pytest.fixture(scope="module")
def built_db(server_url, nci_frame):
    """A connection to a database with the clustering `lib`, built and updated once, and the pick `plate`."""
    with create_temporary_database(server_url) as database_url, molclustdb.connect(database_url) as db:
        db.register(nci_frame[:600], library="lib", threads=1)
        db.cluster("lib")
        db.pick("plate", clustering="lib", count=30)
        db.register(nci_frame[600:], library="lib", threads=1)
        db.withdraw("lib", list(nci_frame["id"][:20]))
        db.cluster("lib")
        yield db


@pytest.fixture
def run_command():
    """A function that runs a printed shell command in this process, and returns its parsed JSON output."""

    def invoke_command(db, command):
        arguments = [*shlex.split(command)[1:], "--json", "--db", db.store.url]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return invoke_command


@pytest.fixture(scope="package")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not executable:
        if os.environ.get("CI"):
            pytest.fail("Chromium is missing")
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def open_page(browser):
    """A function that opens an HTML file. Any console message, script error, alert or other request fails the test."""
    page = browser.new_page()
    errors = []
    allowed_urls = set()

    def block_unexpected_request(route):
        if route.request.url in allowed_urls:
            route.continue_()
        else:
            errors.append(route.request.url)
            route.abort()

    page.route("**/*", block_unexpected_request)
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))

    def open_file(path, width=1366):
        allowed_urls.add(path.as_uri())
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        page.wait_for_selector("#cluster-browser, #steps")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    yield open_file
    page.close()
    assert errors == []
