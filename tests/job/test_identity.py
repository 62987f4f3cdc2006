"""Handles, names and owner tags."""

import re
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from airflow_sm_torch.backends.places import parse_handle
from airflow_sm_torch.job.errors import InvalidJobError
from airflow_sm_torch.job.handle import Handle, Place
from airflow_sm_torch.job.names import NameSeries
from airflow_sm_torch.job.owner import KEY_TAG, Owner

seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)
VALID_NAME = re.compile(r"[a-zA-Z0-9](-*[a-zA-Z0-9])*")
IDS = st.text(min_size=1, max_size=250)
OWNERS = st.builds(Owner, st.text(min_size=1, max_size=40), IDS, IDS, IDS, st.integers(-1, 10**6))
NAMES = st.from_regex(r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?", fullmatch=True)
OWNER = Owner("prod", "Nightly_Models", "vision.fit", "scheduled__2031-02-03T00:00:00+00:00")


@seeded
@given(st.none() | st.text(min_size=1), st.sampled_from([None, "us-west-2", "us-gov-east-1"]), NAMES)
@example("a/b c", None, "us-west-2")
def test_a_handle_survives_being_written(conn_id, region, name):
    handle = Place("sagemaker", conn_id, region).job(name)
    assert Handle.parse(str(handle)) == Handle.parse({"job_handle": str(handle)}) == handle
    assert Place.parse(str(handle.place)) == handle.place


def test_handles_read_as_documented():
    assert str(Place("local").job("a-1")) == "local:///a-1"
    assert str(Place("sagemaker", "aws", "eu-west-1").job("a-1")) == "sagemaker://aws/eu-west-1/a-1"


@pytest.mark.parametrize("text", ["", "a-1", "local://", "local:///../a", "local:///a/b", None, {"state": 1}])
def test_what_is_no_handle_is_refused(text):
    with pytest.raises(InvalidJobError, match="Give the task's job_handle XCom"):
        parse_handle(text)


@seeded
@given(OWNERS, st.none() | st.text(), st.integers(1, 10**6))
def test_a_generated_name_is_valid_and_knows_its_number(owner, base_job_name, number):
    series = NameSeries.of(owner, base_job_name, None)
    name = series.name(number)
    assert re.fullmatch(r"[a-z][a-z0-9-]{0,61}[0-9]", name)
    assert name.endswith(f"-{owner.key}-{number}")
    assert series.number(name) == number


@seeded
@given(NAMES, st.integers(2, 1000))
@example("a" * 63, 10)
def test_an_explicit_name_is_used_as_given_and_then_numbered(job_name, number):
    series = NameSeries.of(OWNER, "ignored", job_name)
    later = series.name(number)
    assert series.name(1) == job_name
    assert VALID_NAME.fullmatch(later)
    assert len(later) <= 63
    assert later.endswith(f"-{number}")
    assert series.name(series.number(later)) == later


def test_names_do_not_change_between_releases():
    series = NameSeries.of(OWNER, None, None)
    assert series.name(1) == "nightly-models-vision-fit-ee3c7c6f7acb-1"
    assert [series.number(name) for name in ("other-1", series.name(0), series.stem)] == [None] * 3


@pytest.mark.parametrize("part", ["deployment", "dag_id", "task_id", "run_id", "map_index"])
def test_each_part_of_the_identity_changes_the_key(part):
    assert replace(OWNER, **{part: 0 if part == "map_index" else "other"}).key != OWNER.key


@seeded
@given(OWNERS)
@example(Owner("d", "\U0001f600" * 250, "\U0001f601" * 250, "~=% " + "\U0001f602" * 246))
def test_owner_tags_are_reversible_and_within_the_limits(owner):
    tags = owner.to_tags()
    assert Owner.from_tags({**tags, "team": "vision"}) == owner
    assert len(tags) <= 45
    for key, value in tags.items():
        assert re.fullmatch(r"[\w.:/=+@-]{1,128}", key, re.ASCII)
        assert re.fullmatch(r"[\w.:/=+@-]{1,256}", value, re.ASCII)


@pytest.mark.parametrize(
    "changes", [{KEY_TAG: "0" * 12}, {"sm-torch:dag": "other"}, {"sm-torch:map-index": ""}]
)
def test_tags_that_do_not_match_their_key_name_no_owner(changes):
    assert Owner.from_tags({**OWNER.to_tags(), **changes}) is None
