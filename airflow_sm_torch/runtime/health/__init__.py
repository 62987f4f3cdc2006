"""How the job is doing: the progress of its ranks, its machines, and where its time goes."""
