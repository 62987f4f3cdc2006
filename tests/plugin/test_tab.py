import airflow_sm_torch
from airflow_sm_torch import TorchJobCancelOperator, TorchJobOperator, TorchJobSensor
from airflow_sm_torch.decorators.operator import TorchFunctionOperator
from airflow_sm_torch.plugin import SmTorchPlugin
from airflow_sm_torch.plugin.routes import TAB_ROUTE


def test_every_operator_that_owns_or_follows_a_job_has_the_tab():
    public = (getattr(airflow_sm_torch, name) for name in airflow_sm_torch.__all__)
    bases = (TorchJobOperator, TorchJobSensor, TorchJobCancelOperator)
    owners = {kind.__name__ for kind in public if isinstance(kind, type) and issubclass(kind, bases)}
    [tab] = (view for view in SmTorchPlugin.external_views if view["url_route"] == TAB_ROUTE)

    assert set(tab["applies_to"]["operator_name"]) == {*owners, TorchFunctionOperator.custom_operator_name}
