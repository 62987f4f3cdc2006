"""The half of an attempt that gets a task its one job: check, adopt, plan, stage and submit."""
