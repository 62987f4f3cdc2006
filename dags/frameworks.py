"""Five scripts, each in its framework's usual style, on 2 ranks. None knows of Airflow or SageMaker.

They train tiny models on made-up data, and download no model.
"""

from airflow.sdk import DAG

from airflow_sm_torch import TorchJobOperator

# --8<-- [start:shared]
shared = {"source_dir": "framework_scripts", "processes_per_instance": 2, "macros": True, "retries": 1}
# --8<-- [end:shared]

with DAG("frameworks", doc_md=__doc__) as dag:
    # --8<-- [start:trainer]
    TorchJobOperator(
        task_id="trainer",
        entry_point="with_trainer.py",
        requirements=["transformers", "accelerate", "tensorboard"],
        arguments=["--max_steps=20", "--logging_steps=5", "--save_steps=5", "--report_to=tensorboard"],
        hyperparameters={
            "output_dir": "${checkpoint_dir}",
            "resume_from_checkpoint": "${latest_checkpoint}",
        },
        **shared,
    )
    # --8<-- [end:trainer]

    # --8<-- [start:lightning]
    TorchJobOperator(
        task_id="lightning",
        entry_point="with_lightning.py",
        requirements=["lightning"],
        hyperparameters={
            "devices": 2,
            "root": "${checkpoint_dir}",
            "resume": "${latest_checkpoint}",
            "save-to": "${model_dir}/model.ckpt",
        },
        **shared,
    )
    # --8<-- [end:lightning]

    # --8<-- [start:accelerate]
    TorchJobOperator(
        task_id="accelerate",
        entry_point="with_accelerate.py",
        requirements=["accelerate", "tensorboard"],
        hyperparameters={
            "project-dir": "${checkpoint_dir}",
            "resume": "${latest_checkpoint}",
            "save-to": "${model_dir}",
        },
        **shared,
    )
    # --8<-- [end:accelerate]

    # --8<-- [start:hydra]
    TorchJobOperator(
        task_id="hydra",
        entry_point="with_hydra.py",
        requirements=["hydra-core", "tensorboard"],
        argument_style="hydra",
        hyperparameters={
            "optimizer": {"lr": 0.1},
            "paths": {"run": "${checkpoint_dir}", "resume": "${latest_checkpoint}", "model": "${model_dir}"},
        },
        **shared,
    )
    # --8<-- [end:hydra]

    # --8<-- [start:fsdp]
    TorchJobOperator(
        task_id="fsdp",
        entry_point="with_fsdp.py",
        requirements=["tensorboard"],
        hyperparameters={
            "run-dir": "${checkpoint_dir}",
            "resume": "${latest_checkpoint}",
            "save-to": "${model_dir}/model.pt",
        },
        **shared,
    )
    # --8<-- [end:fsdp]
