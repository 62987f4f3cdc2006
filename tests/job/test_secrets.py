import pytest

from airflow_sm_torch.hooks.config import is_sensitive
from airflow_sm_torch.job.secrets import Secrets


@pytest.mark.parametrize(
    ("arguments", "found"),
    [
        ({"environment": {"HF_TOKEN": "hf_abcdef", "SEED": "123456"}}, {"hf_abcdef"}),
        (
            {"environment": {"API_TOKEN": 12345678901234, "TOKENIZERS_PARALLELISM": "False"}},
            {"12345678901234"},
        ),
        ({"hyperparameters": {"secrets": {"a": ["first", "tiny"]}, "eos_token_id": 128001}}, {"first"}),
        ({"arguments": ["--api-key", "first", "--use-token", "--other", "the token is plain"]}, {"first"}),
        ({"git_config": {"repo": "https://ada:p%40ssword@host/r"}}, {"p%40ssword", "p@ssword"}),
        ({"git_config": {"repo": "ssh://gitlab@host:2222/r"}}, set()),
        ({"requirements": ["git+https://host:8443/lib@v1.2.3"]}, set()),
        ({"tags": [{"Key": "secret", "Value": "first"}]}, {"first"}),
        (
            {"node_setup": ["cd a && export HF_TOKEN='fi$rst one'; hf login --token second"]},
            {"fi$rst one", "second"},
        ),
        ({"setup": "git clone https://ghp_first@host/r"}, {"ghp_first"}),
        ({"node_setup": ['export HF_TOKEN="$(cat /run/token)"', "login --token $OTHER then-this"]}, set()),
        ({"inputs": {"tokenized": "s3://lab/rows"}}, set()),
    ],
)
def test_what_counts_as_a_secret(arguments, found):
    assert set(Secrets.among(arguments, is_sensitive).values) == found


def test_a_secret_is_masked_whole_and_inside_json():
    secrets = Secrets.among(
        {"environment": {"A_TOKEN": 'se"cret', "B_TOKEN": 'se"cret-longer'}}, is_sensitive
    )
    assert secrets.mask(['se"cret-longer', '{"x": "se\\"cret"}']) == ["***", '{"x": "***"}']
    assert "cret-longer" not in repr(secrets)
