"""Reading a job's log: its lines, its metrics and the cause of its failure."""
