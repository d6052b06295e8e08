"""The package stays easy to find one's way in, and the design page stays true."""

import re
from collections import Counter

from supervisor._core.lifecycle import Event, State, step
from tests.processes import ROOT

PACKAGE = ROOT / "supervisor"
FILES = [each for each in PACKAGE.rglob("*.py") if each.name != "__init__.py" and each.parent.name != "starter"]
DESIGN = (ROOT / "docs/design.md").read_text()


def section(title):
    return DESIGN.partition(f"## {title}\n")[2].partition("\n## ")[0]


def rows(title):
    lines = [line for line in section(title).splitlines() if line.startswith("| ")]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines[2:]]


def test_no_two_files_share_a_name():
    assert [name for name, count in Counter(each.name for each in FILES).items() if count > 1] == []


def test_no_folder_is_a_heap():
    assert [folder for folder, count in Counter(each.parent for each in FILES).items() if count > 15] == []


def test_ray_is_named_only_in_its_folders_and_where_it_is_chosen():
    naming = {each.stem for each in FILES if re.search(r"(?<![a-z])ray(?![a-z])", each.read_text(), re.IGNORECASE)}
    own = {each.stem for each in FILES if each.parent.name == "on_ray"}
    of_jobs = {"keys", "config", "plan", "part_plan", "pipeline", "program_job"}
    assert naming - own == {"options", "report", "layout", "fusing", *of_jobs}


def test_the_design_page_lists_every_top_folder():
    listed = {name for folders, _ in rows("Where things are") for name in re.findall(r"`(\w+)`", folders)}
    assert listed == {each.relative_to(PACKAGE).parts[0] for each in FILES if each.parent != PACKAGE}


def test_the_ways_lead_through_files_that_exist():
    named = re.findall(r"`(\w+)`", "".join(map(section, ["The way of an item", "The way of an exception"])))
    assert set(named) - {each.stem for each in FILES} == set()


def test_the_table_of_states_is_that_of_the_code():
    def after(state, event):
        return "" if (new := step(state, event)[0]) is state else new.name.lower()

    assert rows("A child's states") == [[each.name.lower(), *(after(each, event) for event in Event)] for each in State]
