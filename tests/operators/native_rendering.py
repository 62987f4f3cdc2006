"""Prints what a task makes of its templates under native rendering. Runs on any Airflow."""

import json

from airflow_sm_torch import TorchJobOperator
from airflow_sm_torch.compat.sdk import DAG
from airflow_sm_torch.decorators.operator import TorchFunctionOperator

PARAMS = {"python": "3.10", "id": "42", "gpus": "0,1", "none": "None", "n": 2, "sizes": [1, 2], "unset": None}
# A Variable holds only text.
VARIABLES = {"epochs": "3", "rate": "1e-3", "list": '["a"]', "settings": '{"a":1}'}


def fit(python, id, epochs, sizes):
    pass


def rendered():
    with DAG("native", schedule=None, render_template_as_native_obj=True):
        script = TorchJobOperator(
            task_id="script",
            entry_point="fit.py",
            arguments=['{"n": {{ params.n }}}', "{{ params.gpus }}", "{{ params.n }}0.50", "'{{ 3.1 }}0'"],
            hyperparameters={
                **{key: f"{{{{ params.{key} }}}}" for key in PARAMS},
                **{key: f"{{{{ var.value.{key} }}}}" for key in VARIABLES},
                "nested": {"python": ["{{ params.python }}"]},
            },
            environment={"CONFIG": "{{ var.value.settings }}", "NOTE": "{{ params.none }}"},
            files={"sizes.json": "{{ params.sizes | tojson }}"},
            git_config={"repo": "repo", "branch": "{{ params.python }}"},
            server={"command": ["serve", "{{ var.value.list }}"], "ports": "[80{{ params.n }}]"},
            tags='{"n": "{{ params.n }}"}',
            dependencies="{{ var.value.list }}",
            instance_count="{{ var.value.epochs }}",
        )
        function = TorchFunctionOperator(
            task_id="function",
            python_callable=fit,
            op_args=["{{ params.python }}", "{{ params.id }}", "{{ var.value.epochs }}", "[{{ params.n }}]"],
        )
    for task in (script, function):
        task.render_template_fields({"params": PARAMS, "var": {"value": VARIABLES}})
    given = {name: value for name, value in script.common_arguments().items() if value}
    return {**given, "call": function.op_kwargs}


if __name__ == "__main__":
    print(json.dumps(rendered(), default=repr))
